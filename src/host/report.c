#include <fcntl.h>

#include "base/process.h"
#include "host/report.h"

#define PACK_TIMEOUT (2 * USEC_PER_MINUTE)

/* A sighting's folders are real folders that came before it, so no link here can lead a write out of the tree. */
static int lay_out(Arena *arena, const char *tree, const Sighting *sighting) {
        const char *path = arena_printf(arena, "%s%s", tree, sighting->path);

        int r = mkdir_parents(path);
        if (r < 0)
                return r;

        if (sighting->link)
                return symlink(sighting->link, path) < 0 ? negative_errno() : 0;
        if (S_ISDIR(sighting->st.st_mode))
                return mkdir(path, 0755) < 0 && errno != EEXIST ? negative_errno() : 0;

        _cleanup_(closep) int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
        return fd < 0 ? negative_errno() : fd_write_all(fd, sighting->content.data, sighting->content.size);
}

static int pack(Arena *arena, Sightings sightings, const char *tree, const char *path, Error *error) {
        FOREACH(sighting, sightings) {
                int r = lay_out(arena, tree, sighting);
                if (r < 0)
                        return fail(error, r, "cannot copy %s to %s: %s", sighting->path, tree, strerror(-r));
        }

        return program_run(ARGV("tar", "--create", "--gzip", "--force-local", "--owner=0", "--group=0", "--mode=a+rX",
                                arena_printf(arena, "--file=%s", path), arena_printf(arena, "--directory=%s", tree),
                                "."),
                           PACK_TIMEOUT, error);
}

int report_write(Sightings sightings, const char *path, Error *error) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        char *tree = arena_printf(arena, "%s/lockstepctl-report.XXXXXX", or_else(getenv("TMPDIR"), "/tmp"));
        int r;

        _cleanup_(closep) int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        if (fd < 0)
                return fail(error, negative_errno(), "cannot create %s: %m", path);

        if (mkdtemp(tree)) {
                r = pack(arena, sightings, tree, path, error);
                tree_remove(tree);
        } else
                r = fail(error, negative_errno(), "cannot create %s: %m", tree);

        if (r < 0)
                unlink(path);
        return r;
}
