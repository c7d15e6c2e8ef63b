#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <sys/stat.h>

#include "base/codec.h"
#include "base/process.h"
#include "host/upgrade/contents.h"

#define FORMAT 1
#define INDEX_MAX (16 * MEBIBYTE)
#define UNPACK_TIMEOUT (30 * USEC_PER_MINUTE)
#define BLOCK_SIZE 4096
#define WANTED_FILES "/usr/src/nvidia* */supported-gpus.json */lib/modules/*/nvidia*.ko*"

/* It is written last, so it vouches for the tree. */
typedef struct Index {
        const char *packages;
        Demands sizes;
} Index;

#define SELF Demand
static const Schema size_schema = SCHEMA(STRING(folder), NUMBER(bytes));
#undef SELF

#define SELF Index
static const Schema index_schema = SCHEMA(STRING(packages), OBJECTS(sizes, size_schema));
#undef SELF

typedef struct Listing {
        Demands sizes;
        uint64_t bytes;
        bool wanted;
} Listing;

static int run(Arena *arena, Command command, Exit *ret, Error *error) {
        command.timeout = UNPACK_TIMEOUT;
        return program_ask(arena, command, ret, error);
}

static void listing_add(Arena *arena, Listing *listing, const char *path, uint64_t size) {
        const char *folder = dirname(arena_strdup(arena, path));
        uint64_t bytes = (size + BLOCK_SIZE - 1) / BLOCK_SIZE * BLOCK_SIZE;
        Demands *sizes = &listing->sizes;

        if (sizes->n == 0 || !streq(sizes->items[sizes->n - 1].folder, folder))
                APPEND(arena, *sizes, { .folder = folder });

        sizes->items[sizes->n - 1].bytes += bytes;
        listing->bytes += bytes;
        if (matches(path, WANTED_FILES))
                listing->wanted = true;
}

static bool is_rpm(const char *package) {
        return endswith(package, ".rpm");
}

/* dpkg-deb prints "MODE OWNER SIZE DATE TIME ./PATH". rpm is asked for the same columns. */
static int package_list(Arena *arena, const char *package, Listing *ret, Error *error) {
        enum { COLUMN_SIZE = 2, COLUMN_PATH = 5 };
        const char *const *deb = ARGV("dpkg-deb", "--contents", package);
        const char *const *rpm = ARGV("rpm", "--query", "--nosignature", "--queryformat",
                                      "[- - %{LONGFILESIZES} - - .%{FILENAMES}\\n]", "--package", package);
        Listing listing = {};
        Exit exit;

        int r = run(arena, (Command){ .argv = is_rpm(package) ? rpm : deb }, &exit, error);
        if (r < 0)
                return r;

        Strings lines = text_split(arena, exit.output, "\n");
        FOREACH(line, lines) {
                const char *path = startswith(text_word(arena, *line, COLUMN_PATH), ".");
                uint64_t size;

                if (path && parse_number(text_word(arena, *line, COLUMN_SIZE), &size) >= 0)
                        listing_add(arena, &listing, path, size);
        }

        *ret = listing;
        return 0;
}

static int unpack_rpm(Arena *arena, const char *package, const char *tree, Error *error) {
        const char *const *extract = ARGV("cpio", "--extract", "--quiet", "--make-directories", "--unconditional",
                                          "--preserve-modification-time", "--no-absolute-filenames", "-D", tree);
        const char *path = arena_printf(arena, "%s.cpio", tree);

        _cleanup_(closep) int archive = open(path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
        if (archive < 0)
                return fail(error, -EIO, "cannot write %s: %m", path);
        unlink(path);

        Command convert = { .argv = ARGV("rpm2cpio", package), .output = archive, .errors = ERRORS_INHERIT };
        int r = run(arena, convert, &(Exit){}, error);
        if (r < 0)
                return r;

        lseek(archive, 0, SEEK_SET);
        return run(arena, (Command){ .argv = extract, .input = archive }, &(Exit){}, error);
}

static int package_unpack(Arena *arena, const char *package, const Listing *listing, const char *tree, Error *error) {
        /* An rpm is on the disk twice for a moment. */
        Demand demand = { .folder = tree, .bytes = 2 * listing->bytes };

        int r = room_check(arena, (Demands){ &demand, 1 }, error);
        if (r < 0)
                return r;

        if (is_rpm(package))
                return unpack_rpm(arena, package, tree, error);
        return run(arena, (Command){ .argv = ARGV("dpkg-deb", "--extract", package, tree) }, &(Exit){}, error);
}

static int index_make(Arena *arena, Strings packages, const char *tree, Index *index, Error *error) {
        int r = mkdir_parents(arena_printf(arena, "%s/", tree));
        if (r < 0)
                return fail(error, -EIO, "cannot make %s: %s", tree, describe_errno(r));

        FOREACH(package, packages) {
                Listing listing;

                r = package_list(arena, *package, &listing, error);
                if (r < 0)
                        return r;

                FOREACH(size, listing.sizes)
                        APPEND(arena, index->sizes, *size);
                if (!listing.wanted)
                        continue;

                r = package_unpack(arena, *package, &listing, tree, error);
                if (r < 0)
                        return r;
        }

        r = tree_sync(tree);
        if (r < 0)
                return fail(error, -EIO, "cannot write %s: %s", tree, describe_errno(r));
        return 0;
}

/* Changes when any of the packages does. */
static const char *packages_stamp(Arena *arena, Strings packages) {
        Strings lines = {};

        FOREACH(package, packages) {
                struct stat st = {};

                stat(*package, &st);
                APPEND(arena, lines,
                       arena_printf(arena, "%s %" PRIu64 " %" PRIu64, *package, (uint64_t) st.st_size,
                                    usec_from_timespec(st.st_mtim)));
        }

        strings_sort(lines);
        return strings_join(arena, lines, "\n");
}

static int index_load(Arena *arena, const char *path, Index *ret) {
        Index index = {};
        Bytes text;

        int r = file_read(arena, path, INDEX_MAX, &text);
        if (r < 0)
                return r;

        r = codec_parse(arena, &index_schema, FORMAT, text, &index, &(Error){});
        if (r < 0)
                return r;

        FOREACH(size, index.sizes)
                if (!size->folder)
                        return -EBADMSG;

        *ret = index;
        return 0;
}

static const char *index_path(Arena *arena, const char *folder) {
        return arena_printf(arena, "%s/contents.json", folder);
}

void contents_forget(const char *folder) {
        _cleanup_(arena_freep) Arena *arena = arena_new();

        /* First, so that a crash cannot leave it beside half a tree. */
        unlink(index_path(arena, folder));
        tree_remove(folder);
}

int contents_read(Arena *arena, Strings packages, const char *folder, Demands *ret_sizes, Error *error) {
        const char *path = index_path(arena, folder);
        Index index = { .packages = packages_stamp(arena, packages) };
        Index known;

        if (index_load(arena, path, &known) >= 0 && streq(known.packages, index.packages)) {
                *ret_sizes = known.sizes;
                return 0;
        }

        /* What was made of other packages must never pass for theirs. */
        contents_forget(folder);
        if (access(folder, F_OK) >= 0)
                return fail(error, -EIO, "cannot remove %s", folder);

        int r = index_make(arena, packages, contents_tree(arena, folder), &index, error);
        if (r < 0) {
                tree_remove(folder);
                return r;
        }

        r = file_replace(path, codec_format(arena, &index_schema, FORMAT, &index), 0644);
        if (r < 0)
                return fail(error, -EIO, "cannot write %s: %s", path, describe_errno(r));

        *ret_sizes = index.sizes;
        return 0;
}
