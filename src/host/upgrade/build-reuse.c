#include <fcntl.h>
#include <sys/file.h>

#include "base/log.h"
#include "base/paths.h"
#include "base/root.h"
#include "host/upgrade/build-reuse.h"

static const char override_text[] =
#include "dkms-override.inc"
        ;

/* The override is in force while this holds its lock. */
static int override_fd = -1;

static const char *override_path(Arena *arena) {
        return arena_printf(arena, "%s/dkms-override", runtime_directory());
}

static int override_write(Arena *arena, const TestBuild *build) {
        const char *path = override_path(arena);
        const char *text = arena_printf(arena, "trial_builds=%s\ntrial_sources=%s\n\n%s", build->folder, build->sources,
                                        override_text);

        int r = mkdir_parents(path);
        if (r < 0)
                return r;

        r = file_replace(path, text, 0644);
        if (r < 0)
                return r;

        _cleanup_(closep) int fd = open(path, O_RDONLY | O_CLOEXEC);
        if (fd < 0)
                return negative_errno();
        if (flock(fd, LOCK_EX | LOCK_NB) < 0)
                return negative_errno();

        override_fd = TAKE_FD(fd);
        return 0;
}

void build_reuse_offer(Arena *arena, const TestBuild *build) {
        const char *link = arena_printf(arena, "/etc/dkms/%s-%s-%s.conf", build->name, build->version, build->release);

        if (override_fd < 0) {
                int r = override_write(arena, build);
                if (r < 0) {
                        log_warning("Not reusing the trial build: cannot write %s: %s.", override_path(arena),
                                    describe_errno(r));
                        return;
                }
        }

        /* This fails if the administrator has a file of that name. */
        if (symlink(override_path(arena), link) < 0) {
                log_warning("Not reusing the trial build: cannot make %s: %m.", link);
                return;
        }

        log_info("Offering DKMS the trial build for kernel %s.", build->release);
}

void build_reuse_withdraw(void) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        const Root *root = &(Root){ .arena = arena };
        Strings names = {};

        root_list(root, "/etc/dkms", "*.conf", &names);
        FOREACH(name, names) {
                const char *link = arena_printf(arena, "/etc/dkms/%s", *name);
                const char *target;

                if (root_readlink(root, link, &target) >= 0 && streq(target, override_path(arena)))
                        unlink(link);
        }

        unlink(override_path(arena));
        closep(&override_fd);
        override_fd = -1;
}
