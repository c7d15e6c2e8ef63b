#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "host/driver/module-cache.h"

/* File times move in ticks, so a file that has only just changed could change again unseen. */
#define TICK (20 * USEC_PER_MSEC)

const char *module_cache_entry(const Root *root, const char *path, const char *member) {
        struct stat st;

        if (!root->cache || root_stat(root, path, &st) < 0)
                return NULL;

        usec_t changed = usec_from_timespec(st.st_ctim), now = clock_now(CLOCK_REALTIME);
        if (now >= changed && now < changed + TICK)
                return NULL;

        const char *state = arena_printf(root->arena, PACKAGE_VERSION " %ju %jd %" PRIu64 " %s", (uintmax_t) st.st_ino,
                                         (intmax_t) st.st_size, changed, member);
        return arena_printf(root->arena, "%s/%016" PRIx64 "-%016" PRIx64 ".ko", root->cache, text_hash(path),
                            text_hash(state));
}

bool module_cache_get(Arena *arena, const char *entry, Modinfo *ret) {
        struct stat st;

        if (!entry || stat(entry, &st) < 0)
                return false;
        if (st.st_size > 0)
                return modinfo_read(arena, entry, ret) >= 0;

        *ret = (Modinfo){};
        return true;
}

void module_cache_put(Arena *arena, const char *entry, const Modinfo *info) {
        if (!entry || mkdir_parents(entry) < 0)
                return;

        Strings older = root_glob(&(Root){ .arena = arena },
                                  arena_printf(arena, "%.*s*", (int) (strrchr(entry, '-') - entry), entry));
        FOREACH(path, older)
                unlink(*path);

        /* A worker may be killed at any moment, and an empty entry has a meaning. */
        const char *temporary = arena_printf(arena, "%s.new", entry);
        Bytes stub = info->version ? modinfo_stub(arena, info) : (Bytes){};
        _cleanup_(closep) int fd = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        if (fd >= 0 && fd_write_all(fd, stub.data, stub.size) >= 0)
                rename(temporary, entry);
}
