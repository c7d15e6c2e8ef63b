#include <libgen.h>

#include "host/driver/module.h"
#include "host/upgrade/new-module.h"

#define SIGNATURE_MAX ((size_t) 64 * 1024)

/* Debian gives the main module names such as nvidia-current-open and nvidia-tesla-535. */
#define MODULE_FILES MODULE_SUFFIXES("nvidia*")
#define OTHER_MODULES "*-uvm *-drm *-modeset *-peermem *-vfio *-fs"

/* The unpacked files that match the globs, in the places where packages have modules or their parts. */
static Strings find_module_files(const Root *root, const char *globs) {
        static const char *const folders[] = { "/lib/modules", "/usr/lib/modules", "/usr/lib64/nvidia" };
        static const char *const depths[] = { "*", "*/*", "*/*/*", "*/*/*/*", "*/*/*/*/*" };
        Arena *arena = root->arena;
        Strings paths = {};

        FOREACH_ELEMENT(folder, folders)
                FOREACH_ELEMENT(depth, depths) {
                        const char *pattern = arena_printf(arena, "%s/%s/%s", *folder, *depth, globs);

                        strings_extend(arena, &paths, root_glob(root, pattern));
                }
        return paths;
}

/* The first of these that is the driver's main module, or a part of it with its licence. */
static Modinfo *read_first(const Root *root, Strings paths) {
        Modinfo *info = NEW(root->arena, Modinfo);

        FOREACH(path, paths) {
                if (matches(module_file_stem(root->arena, *path), OTHER_MODULES))
                        continue;
                if (modinfo_read(root->arena, root_outer_path(root, *path), info) >= 0)
                        return info;
        }
        return NULL;
}

/* libkmod reads a signature only from the end of a module. */
static int append_signature(const Root *root, const char *path, Modinfo *info) {
        _cleanup_(buffer_done) Buffer module = {};
        Bytes stub = modinfo_stub(root->arena, info);
        Bytes signature;

        int r = root_read(root, path, SIGNATURE_MAX, &signature);
        if (r < 0)
                return r;

        buffer_append(&module, stub.data, stub.size);
        buffer_append(&module, signature.data, signature.size);

        _cleanup_(closep) int fd = file_in_memory(module.data, module.size);
        if (fd < 0)
                return fd;
        return modinfo_read(root->arena, fd_path(root->arena, fd), info);
}

/* NVIDIA's precompiled rpm and Ubuntu's proprietary modules come as objects and a signature, which a script joins. */
static NewModule unlinked_module(const Root *root) {
        Strings anchors = find_module_files(root, "nvidia.mod.o");
        Arena *arena = root->arena;

        if (anchors.n == 0)
                return (NewModule){};

        const char *folder = dirname(arena_strdup(arena, anchors.items[0]));
        Strings objects = root_glob(root, arena_printf(arena, "%s/nvidia.o", folder));
        Strings signatures = root_glob(root, arena_printf(arena, "%s/nvidia.sig nvidia.ko.sig", folder));

        strings_extend(arena, &objects, root_glob(root, arena_printf(arena, "%s/nvidia/*.o", folder)));

        Modinfo *info = read_first(root, objects);
        if (!info || signatures.n == 0)
                return (NewModule){ .info = info };

        int r = append_signature(root, signatures.items[0], info);
        return (NewModule){ .info = info, .signature_is_known = r >= 0 };
}

NewModule new_module_find(const Root *unpacked, const char *builds) {
        const Root *host = &(Root){ .arena = unpacked->arena };
        const char *pattern = arena_printf(unpacked->arena, "%s/*/module/" MODULE_FILES, builds);

        const Modinfo *built = read_first(host, root_glob(host, pattern));
        if (built)
                return (NewModule){ .info = built };

        const Modinfo *precompiled = read_first(unpacked, find_module_files(unpacked, MODULE_FILES));
        if (precompiled)
                return (NewModule){ .info = precompiled, .signature_is_known = true };
        return unlinked_module(unpacked);
}
