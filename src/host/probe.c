#include "host/probe.h"

void probe_unreadable(const Probe *p, const char *path, const char *cause, bool essential) {
        FOREACH(known, p->facts->unreadable)
                if (streq(known->path, path))
                        return;

        APPEND(p->arena, p->facts->unreadable,
               { arena_strdup(p->arena, path), arena_strdup(p->arena, cause), essential });
}

bool probe_check(const Probe *p, int r, const char *path, Need need) {
        if (r < 0 && !errno_is_absent(r))
                probe_unreadable(p, path, describe_errno(r == -EPERM ? -EACCES : r),
                                 need == NEED_ESSENTIAL || (need == NEED_IF_PERMITTED && r != -EACCES && r != -EPERM));
        return r >= 0;
}

bool probe_check_linked(const Probe *p, int r, const char *path, Need need) {
        const char *target;

        if (errno_is_absent(r) && root_readlink(p->root, path, &target) >= 0)
                probe_unreadable(p, path, arena_printf(p->arena, "It is a link to %s, which is not there", target),
                                 true);
        return probe_check(p, r, path, need);
}

const char *probe_line(const Probe *p, const char *path, Need need) {
        const char *line = NULL;

        (need == NEED_ESSENTIAL ? probe_check_linked : probe_check)(p, root_read_line(p->root, path, &line), path,
                                                                    need);
        return line;
}

Strings probe_grep(const Probe *p, const char *path, const char *globs, Need need) {
        Strings lines = {};

        probe_check(p, root_grep(p->root, path, globs, &lines), path, need);
        return lines;
}

Strings probe_list(const Probe *p, const char *path, const char *globs, Need need) {
        Strings names = {};

        probe_check(p, root_list(p->root, path, globs, &names), path, need);
        return names;
}
