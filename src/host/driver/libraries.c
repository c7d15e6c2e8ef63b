#include <elf.h>

#include "host/driver/libraries.h"

#define CACHE_PATH "/etc/ld.so.cache"
#define CACHE_MAX (64 * MEBIBYTE)
#define OLD_MAGIC "ld.so-1.7.0"
#define NEW_MAGIC "glibc-ld.so.cache1.1"

/* The architectures that NVIDIA's driver runs on. The flags are those of a 64-bit glibc library in the cache. */
#if defined(__x86_64__)
#define CACHE_FLAGS 0x0303
#define MULTIARCH "x86_64-linux-gnu"
#elif defined(__aarch64__)
#define CACHE_FLAGS 0x0a03
#define MULTIARCH "aarch64-linux-gnu"
#elif defined(__powerpc64__)
#define CACHE_FLAGS 0x0503
#define MULTIARCH "powerpc64le-linux-gnu"
#else
#error "NVIDIA's driver does not run on this architecture"
#endif

typedef struct CacheHeader {
        char magic[20];
        uint32_t n_entries, strings_size, rest[5];
} CacheHeader;

typedef struct CacheEntry {
        uint32_t flags, name, path, rest[3];
} CacheEntry;

int linker_cache_lookup(Arena *arena, Bytes cache, const char *soname, Strings *ret_paths) {
        Strings paths = {};
        CacheHeader header;

        /* Before glibc 2.32, a table in an older format comes first: 16 bytes, and 12 for each entry. */
        if (startswith(cache.data, OLD_MAGIC) && cache.size >= 16) {
                uint32_t n;

                memcpy(&n, cache.data + 12, sizeof n);
                size_t skip = (16 + 12 * (size_t) n + 7) & ~(size_t) 7;
                if (skip > cache.size)
                        return -EBADMSG;
                cache = (Bytes){ cache.data + skip, cache.size - skip };
        }

        if (cache.size < sizeof header || !startswith(cache.data, NEW_MAGIC))
                return -EBADMSG;
        memcpy(&header, cache.data, sizeof header);
        if (sizeof header + header.n_entries * sizeof(CacheEntry) + header.strings_size > cache.size)
                return -EBADMSG;

        for (size_t i = 0; i < header.n_entries; i++) {
                CacheEntry entry;

                memcpy(&entry, cache.data + sizeof header + i * sizeof entry, sizeof entry);
                if (entry.name >= cache.size || entry.path >= cache.size)
                        return -EBADMSG;
                if (entry.flags == CACHE_FLAGS && streq(cache.data + entry.name, soname))
                        APPEND(arena, paths, cache.data + entry.path);
        }

        *ret_paths = paths;
        return 0;
}

/* 1 for a library of ours, 0 for a 32-bit one, which the linker passes over. */
static int library_check(const Probe *p, const char *path) {
        Elf64_Ehdr *header = NEW(p->arena, Elf64_Ehdr);
        struct stat st;

        _cleanup_(closep) int fd = root_open(p->root, path);
        if (fd < 0)
                return fd;
        if (fstat(fd, &st) < 0 || read(fd, header, sizeof *header) != sizeof *header ||
            memcmp(header, ELFMAG, SELFMAG) != 0)
                return -EBADMSG;

        /* The section table is the last thing in the file. */
        bool native = header->e_ident[EI_CLASS] == ELFCLASS64;
        if (native && header->e_shoff + (uint64_t) header->e_shnum * header->e_shentsize > (uint64_t) st.st_size)
                return -EBADMSG;

        memset((char *) header + EI_NIDENT, 0, sizeof *header - EI_NIDENT);
        root_keep(p->root, path, (Bytes){ (const char *) header, sizeof *header });
        return native;
}

static void find_library(const Probe *p, const char *soname, Strings candidates) {
        static const char *const folders[] = {
                "/usr/lib/" MULTIARCH, "/lib/" MULTIARCH, "/usr/lib64", "/lib64", "/usr/lib", "/lib"
        };
        const char *dangling = NULL;

        FOREACH_ELEMENT(folder, folders)
                APPEND(p->arena, candidates, arena_printf(p->arena, "%s/%s", *folder, soname));

        FOREACH(candidate, candidates) {
                const char *path = *candidate, *target;

                int r = root_resolve(p->root, *candidate, &path);
                /* Forward compatibility and link-time stubs: they are meant to differ from the driver. */
                if (matches(*candidate, "*/compat/* */stubs/*") || matches(path, "*/compat/* */stubs/*"))
                        continue;
                if (errno_is_absent(r) && !dangling && root_readlink(p->root, *candidate, &target) >= 0)
                        dangling = *candidate;

                if (r >= 0)
                        r = library_check(p, path);
                if (r == 0 || errno_is_absent(r))
                        continue;
                if (!probe_check(p, r, path, NEED_ESSENTIAL))
                        return;

                const char *version = library_name_version(path_basename(path));
                if (version)
                        APPEND(p->arena, p->facts->libraries, { path, version });
                else
                        probe_unreadable(p, path, "Its name gives no driver version", true);
                return;
        }

        if (dangling)
                APPEND(p->arena, p->facts->libraries, { .path = dangling });
}

void probe_libraries(const Probe *p) {
        static const char *const sonames[] = { "libnvidia-ml.so.1", "libcuda.so.1" };
        Bytes cache = {};

        if (probe_check_linked(p, root_read(p->root, CACHE_PATH, CACHE_MAX, &cache), CACHE_PATH, NEED_ESSENTIAL))
                root_keep(p->root, CACHE_PATH, cache);

        FOREACH_ELEMENT(soname, sonames) {
                Strings cached = {};

                if (cache.data)
                        probe_check(p, linker_cache_lookup(p->arena, cache, *soname, &cached), CACHE_PATH,
                                    NEED_ESSENTIAL);
                find_library(p, *soname, cached);
        }
}

void probe_operator(const Probe *p) {
        static const char folder[] = "/run/nvidia/driver";
        static const char *const signs[] = { "usr/bin/nvidia-smi", "usr/lib64/libnvidia-ml.so*",
                                             "usr/lib/" MULTIARCH "/libnvidia-ml.so*" };
        struct stat theirs, ours;

        /* With a host driver the folder is empty, or is the host's root again. */
        if (root_stat(p->root, folder, &theirs) < 0 ||
            (root_stat(p->root, "/", &ours) >= 0 && theirs.st_dev == ours.st_dev && theirs.st_ino == ours.st_ino))
                return;

        FOREACH_ELEMENT(sign, signs)
                if (root_glob(p->root, arena_printf(p->arena, "%s/%s", folder, *sign)).n > 0)
                        p->facts->operator_root = folder;
}
