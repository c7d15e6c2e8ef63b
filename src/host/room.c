#include <inttypes.h>
#include <libgen.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "host/room.h"

typedef struct FileSystem {
        dev_t device;
        const char *folder; /* any that lies on it */
        uint64_t needed;
} FileSystem;

typedef LIST(FileSystem) FileSystems;

static const char *parent_of(Arena *arena, const char *path) {
        return dirname(arena_strdup(arena, path));
}

/* A folder that does not exist yet will be made on the file system of its nearest parent that does. */
static FileSystem file_system_of(Arena *arena, const char *folder) {
        struct stat st = {};

        while (stat(folder, &st) < 0 && !matches(folder, "/ ."))
                folder = parent_of(arena, folder);
        return (FileSystem){ .device = st.st_dev, .folder = folder };
}

static const char *mount_point(Arena *arena, const FileSystem *file_system) {
        _cleanup_(freep) char *resolved = realpath(file_system->folder, NULL);
        const char *folder = arena_strdup(arena, or_else(resolved, file_system->folder));

        while (!matches(folder, "/ .")) {
                const char *parent = parent_of(arena, folder);

                if (file_system_of(arena, parent).device != file_system->device)
                        break;
                folder = parent;
        }
        return folder;
}

static void add_demand(Arena *arena, FileSystems *file_systems, const Demand *demand) {
        FileSystem file_system = file_system_of(arena, demand->folder);

        FOREACH(known, *file_systems)
                if (known->device == file_system.device) {
                        known->needed += demand->bytes;
                        return;
                }

        file_system.needed = demand->bytes;
        APPEND(arena, *file_systems, file_system);
}

int room_check(Arena *arena, Demands demands, Error *error) {
        FileSystems file_systems = {};

        FOREACH(demand, demands)
                add_demand(arena, &file_systems, demand);

        FOREACH(file_system, file_systems) {
                struct statvfs st;

                /* Some file systems do not tell their size. */
                if (statvfs(file_system->folder, &st) < 0 || st.f_blocks == 0)
                        continue;

                /* The blocks that are reserved for root are left for whoever has to repair a full disk. */
                uint64_t available = (uint64_t) st.f_bavail * st.f_frsize;
                if (file_system->needed <= available)
                        continue;

                return fail(error, -ENOSPC, "%s has %" PRIu64 " MiB free, and needs %" PRIu64 " MiB",
                            mount_point(arena, file_system), available / MEBIBYTE,
                            (file_system->needed + MEBIBYTE - 1) / MEBIBYTE);
        }
        return 0;
}
