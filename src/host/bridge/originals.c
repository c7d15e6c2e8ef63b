#include "host/bridge/originals.h"
#include "base/process.h"
#include "host/bridge/kept.h"
#include "host/driver/cdi.h"
#include "host/driver/libraries.h"

/* These belong to one release of the driver, although their names do not say so. */
#define UNVERSIONED_LIBRARIES "libnvidia-api.so.* libnvidia-nvvm70.so.*"

static Original *find(Originals originals, const char *name) {
        FOREACH(original, originals)
                if (streq(path_basename(original->name), name))
                        return original;
        return NULL;
}

/* The first file of a name stands, as it does in a search. NULL if it is not there. */
static Original *add(const Probe *p, Originals *originals, const char *folder, const char *name, const char *path) {
        const char *real;
        struct stat st;

        Original *known = find(*originals, name);
        if (known)
                return known;

        if (!path || root_resolve(p->root, path, &real) < 0 || root_stat(p->root, real, &st) < 0)
                return NULL;
        if (!S_ISREG(st.st_mode) || (st.st_mode & (S_ISUID | S_ISGID)) || startswith(real, KEPT_DIRECTORY "/"))
                return NULL;

        APPEND(p->arena, *originals, { .path = real, .name = arena_printf(p->arena, "%s/%s", folder, name) });
        return &originals->items[originals->n - 1];
}

static void add_libraries(const Probe *p, Originals *originals) {
        const char *suffix = arena_printf(p->arena, ".so.%s", p->facts->loaded);
        LinkerEntries entries = linker_installed_libraries(p->root);

        FOREACH(entry, entries) {
                const char *real;

                /* A cheap filter, since the cache has a thousand other libraries. */
                if (!matches(entry->name, "*nv* libcuda*") || root_resolve(p->root, entry->path, &real) < 0)
                        continue;

                const char *name = path_basename(real);
                if (!endswith(name, suffix) && !matches(name, UNVERSIONED_LIBRARIES))
                        continue;

                Original *library = add(p, originals, "lib", name, real);
                if (library && !streq(entry->name, name))
                        strings_add(p->arena, &library->aliases, entry->name);
        }
}

/* Those that the container toolkit gives to containers. */
static void add_programs(const Probe *p, Originals *originals) {
        static const char *const names[] = {
                "nvidia-smi",  "nvidia-debugdump", "nvidia-persistenced",     "nvidia-cuda-mps-server",
                "nvidia-imex", "nvidia-imex-ctl",  "nvidia-cuda-mps-control",
        };

        FOREACH_ELEMENT(name, names)
                add(p, originals, "bin", *name, program_find(p->arena, *name));
}

/* The module reads it whenever a GPU gets its first user. */
static void add_firmware(const Probe *p, Originals *originals) {
        const char *release = or_else(p->facts->disk.release, "");
        const char *subfolder = arena_printf(p->arena, "nvidia/%s", p->facts->loaded);
        const char *folders[] = { arena_printf(p->arena, "updates/%s/", release), "updates/",
                                  arena_printf(p->arena, "%s/", release), "" };

        FOREACH_ELEMENT(folder, folders) {
                Strings paths = root_glob(p->root, arena_printf(p->arena, "/lib/firmware/%s%s/*", *folder, subfolder));

                FOREACH(path, paths)
                        add(p, originals, arena_printf(p->arena, "firmware/%s", subfolder), path_basename(*path),
                            *path);
        }
}

/* It is loaded at the first use of CUDA, and refuses any other version of nvidia. */
static void add_uvm(const Probe *p, Originals *originals) {
        FOREACH(sibling, p->facts->disk.siblings)
                if (streq(sibling->name, "nvidia-uvm") && streq(sibling->version, p->facts->loaded))
                        add(p, originals, "modules", path_basename(sibling->path), sibling->path);
}

/* A container does not start if one of its mounts is gone, such as the module for X. */
static void add_mounts(const Probe *p, Originals *originals) {
        Strings specs = cdi_find_specs(p->root, CDI_STATIC_SPECS);

        strings_extend(p->arena, &specs, cdi_find_specs(p->root, CDI_RUNTIME_SPECS));
        FOREACH(spec, specs) {
                Strings paths = cdi_mounted_paths(p->root, *spec);

                FOREACH(path, paths)
                        if (strstr(path_basename(*path), p->facts->loaded) || matches(*path, "/usr/*nv*"))
                                add(p, originals, "other", path_basename(*path), *path);
        }
}

Originals originals_find(const Probe *p) {
        Originals originals = {};

        assert(p->facts->loaded);

        add_libraries(p, &originals);
        add_programs(p, &originals);
        add_firmware(p, &originals);
        add_uvm(p, &originals);
        add_mounts(p, &originals);
        return originals;
}
