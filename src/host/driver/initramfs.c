#include <poll.h>
#include <stdio.h>

#include "base/process.h"
#include "host/driver/initramfs.h"
#include "host/driver/modinfo.h"
#include "host/driver/modprobe.h"
#include "host/driver/module-cache.h"

#define CPIO_MAGIC "07070"
#define CPIO_HEADER 110
#define CPIO_MODE_AT 14
#define CPIO_SIZE_AT 54
#define CPIO_NAME_SIZE_AT 94
#define UNPACK_TIMEOUT (60 * USEC_PER_SEC)
#define REBUILD_TIMEOUT (15 * USEC_PER_MINUTE)

/* An image is a row of cpio archives, of which the last may be compressed. */
typedef struct Stream {
        int fd;
        usec_t deadline;
        const char *wanted; /* the module's name */
        int found;          /* a file in memory */
} Stream;

/* Reads exactly that much: into the buffer if there is one, or else into a file if there is one. */
static int take(Stream *s, char *buffer, int file, size_t size) {
        while (size > 0) {
                char chunk[65536];
                usec_t now = clock_now(CLOCK_MONOTONIC);

                if (now >= s->deadline ||
                    poll(&(struct pollfd){ .fd = s->fd, .events = POLLIN }, 1, (int) ((s->deadline - now) / 1000)) == 0)
                        return -ETIMEDOUT;

                ssize_t n = read(s->fd, buffer ? buffer : chunk, MIN(size, sizeof chunk));
                if (n <= 0)
                        return n < 0 ? negative_errno() : -EBADMSG;
                if (file >= 0 && fd_write_all(file, chunk, (size_t) n) < 0)
                        return -ENOMEM;

                size -= (size_t) n;
                buffer = buffer ? buffer + n : NULL;
        }
        return 0;
}

static size_t header_field(const char *header, size_t offset) {
        char digits[9] = {};

        return strtoul(memcpy(digits, header + offset, 8), NULL, 16);
}

static size_t padding(size_t size) {
        return -size % 4;
}

/* Reads one archive, up to its trailer or the module. */
static int scan_archive(Stream *s) {
        for (;;) {
                char header[CPIO_HEADER + 1] = {}, name[4096 + 4] = {};

                int r = take(s, header, -1, CPIO_HEADER);
                if (r < 0)
                        return r;

                size_t size = header_field(header, CPIO_SIZE_AT), name_size = header_field(header, CPIO_NAME_SIZE_AT);
                if (!startswith(header, CPIO_MAGIC) || name_size > 4096)
                        return -EBADMSG;

                r = take(s, name, -1, name_size + padding(CPIO_HEADER + name_size));
                if (r < 0 || streq(name, "TRAILER!!!"))
                        return r;

                if (matches(startswith(path_basename(name), s->wanted), MODULE_SUFFIXES("")) && size > 0 &&
                    S_ISREG(header_field(header, CPIO_MODE_AT))) {
                        s->found = file_in_memory(NULL, 0);
                        return s->found < 0 ? s->found : take(s, NULL, s->found, size);
                }

                r = take(s, NULL, -1, size + padding(size));
                if (r < 0)
                        return r;
        }
}

/* With this machine's own tools: the host that made an image has the one for it. */
static int scan_compressed(Arena *arena, Stream *s, const char *magic) {
        static const struct {
                const char *magic, *program;
        } formats[] = { { "\x1f\x8b", "gzip" },
                        { "\x28\xb5", "zstd" },
                        { "\xfd\x37", "xz" },
                        { "\x02\x21", "lz4" },
                        { "BZ", "bzip2" } };

        FOREACH_ELEMENT(format, formats) {
                if (!startswith(magic, format->magic))
                        continue;

                const char *program = program_find(arena, format->program);
                if (!program)
                        return -ENOPKG;

                pid_t pid = 0;
                _cleanup_(closep) int output =
                        process_spawn(&(Command){ .argv = ARGV(program, "-dcq"), .input = s->fd }, &pid);
                if (output < 0)
                        return output;

                s->fd = output;
                int r = scan_archive(s);
                process_end(pid);
                return r;
        }
        return -EBADMSG;
}

static int scan_image(Arena *arena, Stream *s) {
        while (s->found < 0) {
                char magic[5] = {};

                ssize_t n = read(s->fd, magic, 4);
                if (n <= 0)
                        return n < 0 ? negative_errno() : 0;
                if (memcmp(magic, "\0\0\0", 4) == 0)
                        continue;

                if (lseek(s->fd, -n, SEEK_CUR) < 0)
                        return negative_errno();
                if (!streq(magic, "0707"))
                        return scan_compressed(arena, s, magic);

                int r = scan_archive(s);
                if (r < 0)
                        return r;
        }
        return 0;
}

static void add_member(Buffer *archive, const char *name, Bytes content) {
        char header[CPIO_HEADER + 1];

        snprintf(header, sizeof header, "070701%08x%08x%032x%08x%032x%08x%08x", 0, 0100644, 0, (unsigned) content.size,
                 0, (unsigned) strlen(name) + 1, 0);
        buffer_append(archive, header, CPIO_HEADER);
        buffer_append(archive, name, strlen(name) + 1);
        buffer_append(archive, "\0\0\0", padding(archive->size));
        buffer_append(archive, content.data, content.size);
        buffer_append(archive, "\0\0\0", padding(archive->size));
}

static void keep_stub(const Probe *p, const char *path, const char *name, const Modinfo *info) {
        _cleanup_(buffer_done) Buffer archive = {};

        add_member(&archive, arena_printf(p->arena, "%s.ko", name), modinfo_stub(p->arena, info));
        add_member(&archive, "TRAILER!!!", (Bytes){ "", 0 });
        root_keep(p->root, path,
                  (Bytes){ memcpy(arena_alloc(p->arena, archive.size + 1), archive.data, archive.size), archive.size });
}

/* With no such module in it, *ret is left alone. */
static int unpack_image(const Probe *p, const char *path, const char *name, Modinfo *ret) {
        _cleanup_(closep) int fd = root_open(p->root, path);
        if (fd < 0)
                return fd;

        Stream stream = {
                .fd = fd, .deadline = clock_now(CLOCK_MONOTONIC) + UNPACK_TIMEOUT, .wanted = name, .found = -1
        };
        int r = scan_image(p->arena, &stream);
        _cleanup_(closep) int module = stream.found;
        return r < 0 || module < 0 ? r : modinfo_read(p->arena, fd_path(p->arena, module), ret);
}

static int read_image(const Probe *p, const char *path, const char *name) {
        const char *entry = module_cache_entry(p->root, path, name);
        Modinfo info = {};

        if (!module_cache_get(p->arena, entry, &info)) {
                int r = unpack_image(p, path, name, &info);
                if (r < 0)
                        return r;
                module_cache_put(p->arena, entry, &info);
        }
        if (!info.version)
                return 0;

        p->facts->initramfs = path;
        p->facts->initramfs_version = info.version;
        if (p->root->sightings)
                keep_stub(p, path, name, &info);
        return 0;
}

void probe_initramfs(const Probe *p) {
        const Module *module = &p->facts->next;
        const char *release = module->release;
        struct stat image, file;

        if (!module->path)
                return;

        Strings paths = root_glob(p->root, arena_printf(p->arena, "/boot/initrd.img-%s initramfs-%s.img initrd-%s",
                                                        release, release, release));
        if (paths.n == 0 || root_stat(p->root, paths.items[0], &image) < 0 ||
            root_stat(p->root, module->path, &file) < 0)
                return;

        /* Unpacking takes seconds, so only an image that may predate the module is opened. A packaged file's mtime is
         * its build's; the ctime says when it came. With a mismatch, the image may be where the old module is from. */
        if (root_is_live(p->root) && image.st_mtime > MAX(file.st_mtime, file.st_ctime) &&
            streq(p->facts->loaded, module->version))
                return;

        const char *name = path_basename(module->path);
        probe_check(p, read_image(p, paths.items[0], arena_strndup(p->arena, name, strcspn(name, "."))), paths.items[0],
                    NEED_OPTIONAL);
}

int initramfs_rebuild(const char *release, const char *image, Error *error) {
        if (startswith(path_basename(image), "initrd.img-")) {
                int r = program_run(ARGV("update-initramfs", "-u", "-k", release), REBUILD_TIMEOUT, error);
                if (r != -ENOENT)
                        return r;
        }
        return program_run(ARGV("dracut", "--force", image, release), REBUILD_TIMEOUT, error);
}
