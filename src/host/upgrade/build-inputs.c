#include <fts.h>
#include <inttypes.h>

#include "host/upgrade/build-inputs.h"

#define TOOLS "cc gcc* *-gcc* clang* as ld ld.* make objcopy strip pahole"
#define PACKAGES                                                                                                     \
        "dkms make gcc gcc-[0-9] gcc-[0-9][0-9] binutils clang* lld* dwarves pahole linux-headers-* linux-kbuild-* " \
        "proxmox-headers-* kernel*-devel *ofed-kernel* *ofa_kernel*"

DEFINE_CLEANUP(FTS *, fts_close)

/* The time of the last change cannot be set, so it also shows a file that was replaced by an older one. */
static uint64_t file_stamp(const char *path, const struct stat *st) {
        _cleanup_(arena_freep) Arena *arena = arena_new();

        return text_hash(arena_printf(arena, "%s %" PRIu64 " %" PRIu64, path, (uint64_t) st->st_size,
                                      usec_from_timespec(st->st_ctim)));
}

/* Of a file, or of all the files below a folder. A sum does not depend on their order. */
static uint64_t tree_stamp(const Root *root, const char *path) {
        const char *resolved;
        uint64_t sum = 0;

        if (root_resolve(root, path, &resolved) < 0)
                return 0;

        char *tops[] = { arena_strdup(root->arena, root_outer_path(root, resolved)), NULL };
        _cleanup_(fts_closep) FTS *walk = must(fts_open(tops, FTS_PHYSICAL | FTS_NOCHDIR, NULL));

        for (FTSENT *entry = fts_read(walk); entry; entry = fts_read(walk))
                if (entry->fts_info == FTS_F || entry->fts_info == FTS_SL)
                        sum += file_stamp(entry->fts_path, entry->fts_statp);

        /* With the link's name, so that pointing cc at another compiler counts. */
        return text_hash(arena_printf(root->arena, "%s %" PRIu64, path, sum));
}

uint64_t build_inputs_stamp(const Root *root, const char *release) {
        Arena *arena = root->arena;
        const char *patterns[] = {
                arena_printf(arena, "/lib/modules/%s/build source", release),
                /* Distributions keep these apart, behind links. */
                arena_printf(arena, "/lib/modules/%s/build/scripts tools", release),
                "/usr/bin/" TOOLS,
                "/usr/local/bin/" TOOLS,
                "/usr/lib libexec/gcc/*/*/cc1",
                "/usr/sbin bin/dkms",
                "/etc/dkms/*.conf framework.conf.d",
                /* nvidia-peermem is built against these, if they are there. */
                "/usr/src/ofa_kernel",
                "/var/lib/dkms/mlnx-ofed-kernel",
        };
        uint64_t sum = 0;

        FOREACH_ELEMENT(pattern, patterns) {
                Strings paths = root_glob(root, *pattern);

                FOREACH(path, paths)
                        sum += tree_stamp(root, *path);
        }

        /* A stored number has to fit a signed integer. */
        return sum & INT64_MAX;
}

const char *build_input_among(Changes changes) {
        FOREACH(change, changes)
                if (change->to && matches(change->name, PACKAGES))
                        return change->name;
        return NULL;
}
