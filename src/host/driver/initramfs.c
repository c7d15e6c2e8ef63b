#include "host/driver/initramfs.h"
#include "base/process.h"
#include "host/driver/cpio.h"
#include "host/driver/modinfo.h"
#include "host/driver/module-cache.h"
#include "host/driver/unified-image.h"

#define REBUILD_TIMEOUT (15 * USEC_PER_MINUTE)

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
