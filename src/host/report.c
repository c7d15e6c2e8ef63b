#include <fcntl.h>

#include "base/process.h"
#include "host/report.h"

#define PACK_TIMEOUT (2 * USEC_PER_MINUTE)

/* A sighting's folders are real folders that came before it, so no link here can lead a write out of the tree. */
static int copy_sighting(Arena *arena, const char *tree, const Sighting *sighting) {
        const char *path = arena_printf(arena, "%s%s", tree, sighting->path);

        int r = mkdir_parents(path);
        if (r < 0)
                return r;

        if (sighting->link) {
                if (symlink(sighting->link, path) < 0)
                        return negative_errno();
                return 0;
        }

        if (S_ISDIR(sighting->st.st_mode)) {
                r = mkdir(path, 0755);
                if (r < 0 && errno != EEXIST)
                        return negative_errno();
                return 0;
        }

        /* The diagnosis asks whether nvidia-modprobe is setuid. The copy is empty, and not executable. */
        mode_t mode = 0644 | (sighting->st.st_mode & S_ISUID);

        _cleanup_(closep) int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
        if (fd < 0)
                return negative_errno();

        return fd_write_all(fd, sighting->content.data, sighting->content.size);
}

static int pack(Arena *arena, Sightings sightings, const char *tree, const char *path, Error *error) {
        FOREACH(sighting, sightings) {
                int r = copy_sighting(arena, tree, sighting);
                if (r < 0)
                        return fail(error, r, "cannot copy %s to %s: %s", sighting->path, tree, strerror(-r));
        }

        const char *file = arena_printf(arena, "--file=%s", path);
        const char *directory = arena_printf(arena, "--directory=%s", tree);
        return program_run(ARGV("tar", "--create", "--gzip", "--force-local", "--owner=0", "--group=0", "--mode=a+rX",
                                file, directory, "."),
                           PACK_TIMEOUT, error);
}

static int pack_in_temporary_folder(Sightings sightings, const char *path, Error *error) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        char *tree = arena_printf(arena, "%s/lockstepctl-report.XXXXXX", or_else(getenv("TMPDIR"), "/tmp"));

        if (!mkdtemp(tree))
                return fail(error, negative_errno(), "cannot create %s: %m", tree);

        int r = pack(arena, sightings, tree, path, error);
        tree_remove(tree);
        return r;
}

int report_write(Sightings sightings, const char *path, Error *error) {
        /* tar would overwrite an existing file, and make a new one readable by everybody. */
        _cleanup_(closep) int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        if (fd < 0)
                return fail(error, negative_errno(), "cannot create %s: %m", path);

        int r = pack_in_temporary_folder(sightings, path, error);
        if (r < 0)
                unlink(path);
        return r;
}
