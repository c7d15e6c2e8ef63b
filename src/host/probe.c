#include <inttypes.h>

#include "host/probe.h"

static void note_unreadable(const Probe *p, Unreadable file) {
        FOREACH(known, p->facts->unreadable)
                if (streq(known->path, file.path))
                        return;

        file.path = arena_strdup(p->arena, file.path);
        file.cause = arena_strdup(p->arena, file.cause);
        APPEND(p->arena, p->facts->unreadable, file);
}

void probe_unreadable(const Probe *p, const char *path, const char *cause, bool essential) {
        note_unreadable(p, (Unreadable){ path, cause, .essential = essential });
}

void probe_denied(const Probe *p, const char *path, bool essential) {
        note_unreadable(p, (Unreadable){ path, describe_errno(-EACCES), .essential = essential, .denied = true });
}

bool probe_check(const Probe *p, int r, const char *path, Need need) {
        if (r >= 0)
                return true;
        if (errno_is_absent(r))
                return false;

        if (r == -EACCES || r == -EPERM)
                probe_denied(p, path, need == NEED_ESSENTIAL);
        else
                probe_unreadable(p, path, describe_errno(r), need != NEED_OPTIONAL);
        return false;
}

bool probe_check_linked(const Probe *p, int r, const char *path, Need need) {
        const char *target;

        if (!errno_is_absent(r))
                return probe_check(p, r, path, need);

        if (root_readlink(p->root, path, &target) >= 0)
                probe_unreadable(p, path, arena_printf(p->arena, "It is a link to %s, which is not there", target),
                                 true);
        return false;
}

const char *probe_line(const Probe *p, const char *path, Need need) {
        const char *line = NULL;

        int r = root_read_line(p->root, path, &line);
        if (need == NEED_ESSENTIAL)
                probe_check_linked(p, r, path, need);
        else
                probe_check(p, r, path, need);
        return line;
}

Strings probe_grep(const Probe *p, const char *path, const char *globs, Need need) {
        Strings lines = {};

        int r = root_grep(p->root, path, globs, &lines);
        probe_check(p, r, path, need);
        return lines;
}

Strings probe_list(const Probe *p, const char *path, const char *globs, Need need) {
        Strings names = {};

        int r = root_list(p->root, path, globs, &names);
        probe_check(p, r, path, need);
        return names;
}

uint64_t files_stamp(const Root *root, const char *const *patterns) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        const Root quiet = root_unrecorded(root, arena);
        const char *release = "";
        Strings parts = {};

        root_read_line(&quiet, "/proc/sys/kernel/osrelease", &release);
        APPEND(arena, parts, release);

        for (; *patterns; patterns++) {
                Strings paths = root_glob(&quiet, *patterns);

                FOREACH(path, paths) {
                        struct stat st;

                        int r = root_stat(&quiet, *path, &st);
                        if (r < 0)
                                continue;

                        APPEND(arena, parts, arena_printf(arena, "%s %" PRIu64, *path, usec_from_timespec(st.st_mtim)));
                }
        }

        /* A stored number has to fit a signed integer. */
        return text_hash(strings_join(arena, parts, "\n")) & INT64_MAX;
}
