/* An initramfs may hold its own copy of the module, which the next boot then loads in place of the installed one. So
 * we read that copy's version, and can have the image rebuilt.
 *
 * An image is a sequence of cpio archives, of which the last may be compressed. It is read as a stream, up to the
 * module. A unified kernel image is an EFI program, in the PE format, with such an image in its section .initrd. */

#include <endian.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/process.h"
#include "host/driver/initramfs.h"
#include "host/driver/modinfo.h"
#include "host/driver/module.h"

/* A header is "070701" or "070702", and then 13 fields of 8 hexadecimal digits. */
#define HEADER_MAGIC "07070"
#define HEADER_SIZE 110
#define FIELD_SIZE 8
#define MODE_OFFSET 14
#define FILE_SIZE_OFFSET 54
#define NAME_SIZE_OFFSET 94

#define ALIGNMENT 4
#define TRAILER "TRAILER!!!"
#define CHUNK_SIZE (64 * 1024)
#define UNPACK_TIMEOUT (60 * USEC_PER_SEC)

/* The PE format. The file starts with a DOS header, which says where the real one is. */
#define PE_POINTER_OFFSET 0x3c

#define REBUILD_TIMEOUT (15 * USEC_PER_MINUTE)

/* A part of a file. */
typedef struct Extent {
        off_t offset, size;
} Extent;

typedef struct Stream {
        int fd;
        usec_t deadline;
        const char *wanted; /* the module's name */
        int found;          /* a file in memory, or -1 */
} Stream;

typedef struct Member {
        char name[PATH_MAX + ALIGNMENT];
        size_t mode, size;
} Member;

static const char zeroes[ALIGNMENT];

static size_t padding(size_t size) {
        return (ALIGNMENT - size % ALIGNMENT) % ALIGNMENT;
}

static int stream_wait(const Stream *s) {
        struct pollfd pollfd = { .fd = s->fd, .events = POLLIN };

        usec_t now = clock_now(CLOCK_MONOTONIC);
        if (now >= s->deadline)
                return -ETIMEDOUT;

        if (poll(&pollfd, 1, (int) ((s->deadline - now) / USEC_PER_MSEC)) == 0)
                return -ETIMEDOUT;
        return 0;
}

/* Reads exactly that much. */
static int stream_read(const Stream *s, char *buffer, size_t size) {
        while (size > 0) {
                int r = stream_wait(s);
                if (r < 0)
                        return r;

                ssize_t n = read(s->fd, buffer, size);
                if (n < 0)
                        return negative_errno();
                if (n == 0)
                        return -EBADMSG;

                buffer += n;
                size -= (size_t) n;
        }
        return 0;
}

/* Copies exactly that much to a file in memory, or skips it if the descriptor is -1. */
static int stream_copy(const Stream *s, int fd, size_t size) {
        while (size > 0) {
                char chunk[CHUNK_SIZE];
                size_t n = MIN(size, sizeof chunk);

                int r = stream_read(s, chunk, n);
                if (r < 0)
                        return r;

                size -= n;
                if (fd < 0)
                        continue;
                if (fd_write_all(fd, chunk, n) < 0)
                        return -ENOMEM;
        }
        return 0;
}

static size_t header_field(const char *header, size_t offset) {
        char digits[FIELD_SIZE + 1] = {};

        assert(offset + FIELD_SIZE <= HEADER_SIZE);

        memcpy(digits, header + offset, FIELD_SIZE);
        return strtoul(digits, NULL, 16);
}

/* Reads up to the start of the member's content. */
static int read_member(const Stream *s, Member *member) {
        char header[HEADER_SIZE + 1] = {};

        int r = stream_read(s, header, HEADER_SIZE);
        if (r < 0)
                return r;
        if (!startswith(header, HEADER_MAGIC))
                return -EBADMSG;

        size_t name_size = header_field(header, NAME_SIZE_OFFSET);
        if (name_size > PATH_MAX)
                return -EBADMSG;

        /* This also zeroes the name, which ends it even if the archive does not. */
        *member = (Member){
                .mode = header_field(header, MODE_OFFSET),
                .size = header_field(header, FILE_SIZE_OFFSET),
        };
        return stream_read(s, member->name, name_size + padding(HEADER_SIZE + name_size));
}

static bool member_is_module(const Member *member, const char *name) {
        if (!S_ISREG(member->mode) || member->size == 0)
                return false;

        const char *suffix = startswith(path_basename(member->name), name);
        return matches(suffix, MODULE_SUFFIXES(""));
}

static int extract_member(Stream *s, const Member *member) {
        assert(s->found < 0);

        int fd = file_in_memory(NULL, 0);
        if (fd < 0)
                return fd;

        s->found = fd;
        return stream_copy(s, fd, member->size);
}

/* Reads one archive, up to its trailer or the module. */
static int scan_archive(Stream *s) {
        for (;;) {
                Member member;

                int r = read_member(s, &member);
                if (r < 0)
                        return r;
                if (streq(member.name, TRAILER))
                        return 0;
                if (member_is_module(&member, s->wanted))
                        return extract_member(s, &member);

                r = stream_copy(s, -1, member.size + padding(member.size));
                if (r < 0)
                        return r;
        }
}

static const char *decompressor_for(const char *magic) {
        static const struct {
                const char *magic, *program;
        } formats[] = {
                { .magic = "\x1f\x8b", .program = "gzip" }, { .magic = "\x28\xb5", .program = "zstd" },
                { .magic = "\xfd\x37", .program = "xz" },   { .magic = "\x02\x21", .program = "lz4" },
                { .magic = "BZ", .program = "bzip2" },
        };

        FOREACH_ELEMENT(format, formats)
                if (startswith(magic, format->magic))
                        return format->program;
        return NULL;
}

/* With this machine's own programs: a host that made an image can also decompress it. */
static int scan_compressed(Arena *arena, Stream *s, const char *magic) {
        pid_t pid = 0;

        const char *name = decompressor_for(magic);
        if (!name)
                return -EBADMSG;

        const char *program = program_find(arena, name);
        if (!program)
                return -ENOPKG;

        const Command command = { .argv = ARGV(program, "-dcq"), .input = s->fd };
        _cleanup_(closep) int output = process_spawn(&command, &pid);
        if (output < 0)
                return output;

        s->fd = output;
        int r = scan_archive(s);
        process_end(pid);
        return r;
}

static int scan_image(Arena *arena, Stream *s, Extent extent) {
        if (lseek(s->fd, extent.offset, SEEK_SET) < 0)
                return negative_errno();

        while (s->found < 0 && lseek(s->fd, 0, SEEK_CUR) < extent.offset + extent.size) {
                char magic[ALIGNMENT + 1] = {};

                ssize_t n = read(s->fd, magic, ALIGNMENT);
                if (n < 0)
                        return negative_errno();
                if (n == 0)
                        return 0;

                /* Padding between two archives. */
                if (memcmp(magic, zeroes, ALIGNMENT) == 0)
                        continue;

                if (lseek(s->fd, -n, SEEK_CUR) < 0)
                        return negative_errno();
                if (memcmp(magic, HEADER_MAGIC, ALIGNMENT) != 0)
                        return scan_compressed(arena, s, magic);

                int r = scan_archive(s);
                if (r < 0)
                        return r;
        }
        return 0;
}

/* Copies the module of that name out of the image, into a file in memory. *ret_fd is -1 if there is no such module. */
static int cpio_extract_module(Arena *arena, int image_fd, Extent extent, const char *name, int *ret_fd) {
        Stream stream = {
                .fd = image_fd,
                .deadline = clock_now(CLOCK_MONOTONIC) + UNPACK_TIMEOUT,
                .wanted = name,
                .found = -1,
        };

        int r = scan_image(arena, &stream, extent);
        if (r < 0) {
                closep(&stream.found);
                return r;
        }

        *ret_fd = stream.found;
        return 0;
}

static void add_member(Buffer *archive, const char *name, Bytes content) {
        size_t name_size = strlen(name) + 1;
        char header[HEADER_SIZE + 1];

        /* The inode, the mode, four unused fields, the file's size, four more, the name's size and the checksum. */
        snprintf(header, sizeof header, "070701%08x%08x%032x%08x%032x%08x%08x", 0, S_IFREG | 0644, 0,
                 (unsigned) content.size, 0, (unsigned) name_size, 0);
        buffer_append(archive, header, HEADER_SIZE);
        buffer_append(archive, name, name_size);
        buffer_append(archive, zeroes, padding(archive->size));
        buffer_append(archive, content.data, content.size);
        buffer_append(archive, zeroes, padding(archive->size));
}

/* An image with one file in it. */
static Bytes cpio_make(Arena *arena, const char *name, Bytes content) {
        _cleanup_(buffer_done) Buffer archive = {};

        add_member(&archive, name, content);
        add_member(&archive, TRAILER, (Bytes){ "", 0 });

        char *copy = arena_alloc(arena, archive.size + 1);
        memcpy(copy, archive.data, archive.size);
        return (Bytes){ copy, archive.size };
}

typedef struct PeHeader {
        char magic[4];
        uint16_t machine;
        uint16_t n_sections;
        uint32_t unused[3];
        uint16_t optional_header_size;
        uint16_t flags;
} PeHeader;

typedef struct PeSection {
        char name[8];
        uint32_t size;
        uint32_t address;
        uint32_t padded_size;
        uint32_t offset;
        uint32_t unused[4];
} PeSection;

static int read_at(int fd, off_t offset, void *buffer, size_t size) {
        ssize_t n = pread(fd, buffer, size, offset);
        if (n < 0)
                return negative_errno();
        return (size_t) n == size ? 0 : -EBADMSG;
}

/* Where in the file the initramfs lies. It is empty if the image has none. */
static int unified_image_find_initramfs(int fd, Extent *ret) {
        uint32_t pointer;
        PeHeader header;

        int r = read_at(fd, PE_POINTER_OFFSET, &pointer, sizeof pointer);
        if (r < 0)
                return r;

        off_t offset = le32toh(pointer);
        r = read_at(fd, offset, &header, sizeof header);
        if (r < 0)
                return r;
        if (memcmp(header.magic, "PE\0", sizeof header.magic) != 0)
                return -EBADMSG;

        offset += (off_t) sizeof header + le16toh(header.optional_header_size);
        for (unsigned i = 0; i < le16toh(header.n_sections); i++) {
                PeSection section;

                r = read_at(fd, offset + (off_t) (i * sizeof section), &section, sizeof section);
                if (r < 0)
                        return r;

                if (memcmp(section.name, ".initrd", sizeof section.name) == 0) {
                        *ret = (Extent){ .offset = le32toh(section.offset), .size = le32toh(section.size) };
                        return 0;
                }
        }

        *ret = (Extent){};
        return 0;
}

/* A report gets an image with only a stub of the module in it. */
static void keep_stub(const Probe *p, const char *path, const char *name, const Modinfo *info) {
        const char *file_name = arena_printf(p->arena, "%s.ko", name);
        Bytes image = cpio_make(p->arena, file_name, modinfo_stub(p->arena, info));

        root_keep(p->root, path, image);
}

/* Whether it is a copy on one of the boot loader's partitions, and not the one that was built in /boot. */
static bool is_copy(const char *image) {
        return matches(image, "/efi/* /boot/*/*");
}

static int find_initramfs(int fd, Extent *ret) {
        char magic[2] = {};
        struct stat st;

        if (pread(fd, magic, sizeof magic, 0) < 0)
                return negative_errno();
        if (memcmp(magic, "MZ", sizeof magic) == 0)
                return unified_image_find_initramfs(fd, ret);

        if (fstat(fd, &st) < 0)
                return negative_errno();
        *ret = (Extent){ .size = st.st_size };
        return 0;
}

/* With no such module in it, *ret is left alone. */
static int unpack_image(const Probe *p, const char *path, const char *name, Modinfo *ret) {
        _cleanup_(closep) int image = root_open(p->root, path);
        if (image < 0)
                return image;

        Extent extent = {};
        int r = find_initramfs(image, &extent);
        if (r < 0)
                return r;

        _cleanup_(closep) int module = -1;
        r = cpio_extract_module(p->arena, image, extent, name, &module);
        if (r < 0)
                return r;
        if (module < 0)
                return 0;

        return modinfo_read(p->arena, fd_path(p->arena, module), ret);
}

static int read_image(const Probe *p, const char *path, const char *name) {
        const char *entry = module_cache_entry(p->root, path, name);
        Modinfo info = {};

        if (!module_cache_get(p->arena, entry, &info)) {
                int r = unpack_image(p, path, name, &info);
                if (r < 0)
                        return r;
                module_cache_put(p->root, entry, &info);
        }
        if (!info.version)
                return 0;

        p->facts->initramfs = path;
        p->facts->initramfs_version = info.version;
        if (p->root->sightings)
                keep_stub(p, path, name, &info);
        return 0;
}

static const char *usual_names(Arena *arena, const char *release) {
        return arena_printf(arena, "initrd.img-%s initramfs-%s.img initrd-%s", release, release, release);
}

const char *initramfs_in_boot(const Probe *p, const char *release) {
        Strings paths = root_glob(p->root, arena_printf(p->arena, "/boot/%s", usual_names(p->arena, release)));

        return paths.n > 0 ? paths.items[0] : NULL;
}

/* Unpacking takes seconds, so it is done only for an image that may hold an older module. */
static bool needs_unpacking(const Probe *p, const char *path, const Module *module) {
        struct stat image, file;

        if (root_stat(p->root, path, &image) < 0)
                return false;
        if (root_stat(p->root, module->path, &file) < 0)
                return false;

        /* In a copy of a host, file times mean nothing. */
        if (!root_is_live(p->root))
                return true;

        /* A new copy may be that of an old image. */
        if (is_copy(path))
                return true;

        /* With a mismatch, the image may be where the old module was loaded from. */
        if (!streq(p->facts->loaded, module->version))
                return true;

        /* A packaged file's mtime says when it was built, and its ctime when it was installed. */
        return image.st_mtime <= MAX(file.st_mtime, file.st_ctime);
}

void probe_initramfs(const Probe *p, const char *image) {
        const Module *module = &p->facts->next;

        if (!module->path)
                return;

        const char *path = image ? image : initramfs_in_boot(p, module->release);
        if (!path)
                return;
        if (!needs_unpacking(p, path, module))
                return;

        int r = read_image(p, path, module_file_stem(p->arena, module->path));
        probe_check(p, r, path, NEED_OPTIONAL);
}

static int rebuild_in_boot(Arena *arena, const char *release, const char *image, Error *error) {
        if (startswith(path_basename(image), "initrd.img-") && program_find(arena, "update-initramfs"))
                return program_run(ARGV("update-initramfs", "-u", "-k", release), REBUILD_TIMEOUT, error);
        return program_run(ARGV("dracut", "--force", image, release), REBUILD_TIMEOUT, error);
}

/* Only the system's own tool may replace a copy: its name and hash are kept elsewhere. */
static int rebuild_copy(Arena *arena, const char *release, Error *error) {
        const char *kernel = arena_printf(arena, "/lib/modules/%s/vmlinuz", release);

        if (program_find(arena, "sdbootutil"))
                return program_run(ARGV("sdbootutil", "mkinitrd", release), REBUILD_TIMEOUT, error);
        /* Its hooks make the copy. */
        if (program_find(arena, "mkinitramfs"))
                return program_run(ARGV("update-initramfs", "-u", "-k", release), REBUILD_TIMEOUT, error);
        if (access(kernel, F_OK) >= 0)
                return program_run(ARGV("kernel-install", "add", release, kernel), REBUILD_TIMEOUT, error);

        /* With dracut on Debian, kernel-install only copies what is in /boot. */
        const char *image = arena_printf(arena, "/boot/initrd.img-%s", release);
        int r = rebuild_in_boot(arena, release, image, error);
        if (r < 0)
                return r;

        kernel = arena_printf(arena, "/boot/vmlinuz-%s", release);
        return program_run(ARGV("kernel-install", "add", release, kernel, image), REBUILD_TIMEOUT, error);
}

int initramfs_rebuild(const char *release, const char *image, Error *error) {
        _cleanup_(arena_freep) Arena *arena = arena_new();

        if (is_copy(image))
                return rebuild_copy(arena, release, error);

        /* Somebody may have put it aside to have one that is known to boot. */
        if (!matches(path_basename(image), usual_names(arena, release)))
                return fail(error, -EPERM, "the boot entry names an image that was made by hand, %s", image);
        return rebuild_in_boot(arena, release, image, error);
}
