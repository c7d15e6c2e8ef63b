#include <inttypes.h>

#include "core/diagnose/revision.h"

#define NAME_MAX_LENGTH 128
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-+~_^@"
#define HASH_MASK 0xffff

/* The package's version without its epoch, or NULL if it is not one of the driver's own. */
static const char *revision_of(Arena *arena, const Package *package, const char *version) {
        /* The modules of single kernels come and go with those. */
        if (!package_moves_with_driver(package->name) || package_is_per_kernel(package->name))
                return NULL;
        if (!streq(package_driver_version(arena, package->version), version))
                return NULL;

        /* To dpkg, no revision is revision 0. */
        const char *revision = strstr(package->version, version);
        return streq(revision, version) ? arena_printf(arena, "%s-0", version) : revision;
}

const char *packages_revision(Arena *arena, Packages packages, const char *version) {
        const char *highest = NULL;
        Strings others = {};

        if (!version)
                return NULL;

        FOREACH(package, packages) {
                const char *revision = revision_of(arena, package, version);

                if (revision && (!highest || strverscmp(revision, highest) > 0))
                        highest = revision;
        }

        FOREACH(package, packages) {
                const char *revision = revision_of(arena, package, version);
                int without_architecture = (int) strcspn(package->name, ":");

                if (revision && !streq(revision, highest))
                        strings_add(arena, &others,
                                    arena_printf(arena, "%.*s=%s", without_architecture, package->name, revision));
        }
        if (others.n == 0)
                return highest;

        strings_sort(others);
        return arena_printf(arena, "%s@%04" PRIx64, highest, text_hash(strings_join(arena, others, " ")) & HASH_MASK);
}

const char *name_version(Arena *arena, const char *name) {
        return arena_strndup(arena, name, strspn(name, "0123456789."));
}

bool name_is_revision(const char *name) {
        return name && strpbrk(name, "-+~");
}

bool name_is_valid(const char *name) {
        _cleanup_(arena_freep) Arena *arena = arena_new();

        if (!name_is_revision(name))
                return version_is_valid(name);
        if (strlen(name) > NAME_MAX_LENGTH || strspn(name, NAME_CHARACTERS) != strlen(name))
                return false;

        const char *version = name_version(arena, name);
        return version_is_valid(version) && matches(name + strlen(version), "[-+~]?*");
}

bool driver_is_installed(const DriverFacts *driver, const char *name) {
        if (!name)
                return false;
        return streq(name, driver_library_version(driver)) || streq(name, driver->revision);
}

const Saved *driver_find_saved(const DriverFacts *driver, const char *name) {
        const Saved *newest = NULL;

        FOREACH(saved, driver->saved) {
                if (!streq(name_is_revision(name) ? saved->revision : saved->version, name))
                        continue;
                if (!newest || saved->time > newest->time)
                        newest = saved;
        }
        return newest;
}
