#include "host/upgrade/way-back-plan.h"

static bool file_exists(const Probe *p, const char *folder, const char *release, const char *file) {
        const Root quiet = root_unrecorded(p->root, p->arena);

        return root_exists(&quiet, arena_printf(p->arena, "%s%s%s", folder, release, file));
}

static bool kernel_is_installed(const Probe *p, const char *release) {
        return file_exists(p, "/boot/vmlinuz-", release, "") || file_exists(p, "/boot/vmlinux-", release, "") ||
               file_exists(p, "/lib/modules/", release, "/vmlinuz");
}

bool back_serves_kernel(const Probe *p, const SavedSet *set, const char *release) {
        if (!release)
                return false;

        switch (set->modules) {
        case MODULES_UNIVERSAL:
                return true;
        case MODULES_BUILT:
                return file_exists(p, "/lib/modules/", release, "/build/Makefile");
        default:
                return strings_contain(set->kernels, release);
        }
}

static bool upgrade_brings(const SavedSet *set, const Package *package) {
        FOREACH(change, set->upgrade) {
                if (!streq(change->name, package->name) || !change->to)
                        continue;

                /* rpm installs a kernel beside the others of its name. */
                if (package_is_rpm_kernel(package->name))
                        return streq(change->to, package->version);
                return !change->from;
        }
        return false;
}

/* The next boot's kernel, if a rollback removes it: it came with the upgrade, has not been booted, and would have no
 * module. Otherwise NULL. */
static const char *kernel_to_remove(const Probe *p, const SavedSet *set) {
        const char *next = p->facts->next.release;
        const char *running = p->facts->disk.release;

        if (!next || !running || back_serves_kernel(p, set, next))
                return NULL;
        if (streq(release_stem(p->arena, next), release_stem(p->arena, running)))
                return NULL;

        FOREACH(change, set->upgrade) {
                const Package package = { .name = change->name, .version = change->to };

                if (!change->to || !upgrade_brings(set, &package))
                        continue;
                if (!package_is_rpm_kernel(package.name) && !startswith(package.name, "linux-image-"))
                        continue;
                if (package_belongs_to_kernel(p->arena, &package, next))
                        return next;
        }
        return NULL;
}

const char *back_kernel_blocker(const Probe *p, const SavedSet *set) {
        const char *next = p->facts->next.release;
        const char *running = p->facts->disk.release;
        const char *reason = "none was saved for it";

        if (set->modules == MODULES_BUILT)
                reason = "its headers are not installed";

        if (back_serves_kernel(p, set, next))
                return NULL;

        /* A next boot that had no module before the upgrade is none the worse for a rollback. */
        bool next_matters = next && !streq(next, set->bare_kernel) && !kernel_to_remove(p, set);
        if (next_matters)
                return arena_printf(p->arena,
                                    "kernel %s, which the next boot starts, would have no module of driver %s: %s",
                                    next, set->version, reason);

        if (back_serves_kernel(p, set, running))
                return NULL;
        return arena_printf(p->arena, "the running kernel would have no module of driver %s: %s", set->version, reason);
}

/* A package with "nvidia" in its name may be anybody's, so it takes more than that to remove it unasked. */
static bool is_of_another_driver(const Probe *p, const SavedSet *set, const Package *package) {
        uint64_t branch = package_branch(p->arena, package->name);
        const char *version = package_driver_version(p->arena, package->version);

        if (upgrade_brings(set, package))
                return true;
        if (branch != 0 && branch != version_branch(set->version))
                return true;
        if (!version || streq(version, set->version))
                return false;
        return streq(version, set->upgrade_version) || streq(version, driver_library_version(p->facts));
}

/* Installing the saved version would leave this one in place, and SUSE links each kernel to the newest module. */
static bool stands_beside_saved(const Probe *p, const SavedSet *set, const Package *package) {
        const char *version = package_driver_version(p->arena, package->version);

        if (!version || !package_is_multiversion(package->name))
                return false;
        return strverscmp(version, set->version) > 0 || is_of_another_driver(p, set, package);
}

static bool belongs_to(const Probe *p, const Package *package, const char *release) {
        return release && package_belongs_to_kernel(p->arena, package, release);
}

/* A kernel that has been removed since does not get its modules back. */
static SavedPackages packages_still_of_use(const Probe *p, const SavedSet *set, Packages installed) {
        SavedPackages packages = {};

        FOREACH(package, set->packages) {
                bool kernel_is_gone = package->kernel && !kernel_is_installed(p, package->kernel);

                if (kernel_is_gone && !package_find(installed, package->name))
                        continue;
                APPEND(p->arena, packages, *package);
        }
        return packages;
}

BackRequest back_request(const Probe *p, const SavedSet *set, Packages installed) {
        const char *doomed_kernel = kernel_to_remove(p, set);
        BackRequest request = {
                .folder = saved_set_folder(p->arena, set->name),
                .packages = packages_still_of_use(p, set, installed),
                .version = set->version,
                .abandoned = set->upgrade_version,
                .installed = installed,
        };

        FOREACH(package, installed) {
                if (stands_beside_saved(p, set, package)) {
                        APPEND(p->arena, request.unwanted, *package);
                        continue;
                }

                if (saved_set_find(set, package->name))
                        continue;

                if (package_moves_with_driver(package->name)) {
                        if (is_of_another_driver(p, set, package))
                                APPEND(p->arena, request.unwanted, *package);
                        else
                                APPEND(p->arena, request.removable, *package);
                        continue;
                }

                if (!upgrade_brings(set, package) || belongs_to(p, package, p->facts->disk.release))
                        continue;

                if (belongs_to(p, package, doomed_kernel))
                        APPEND(p->arena, request.unwanted, *package);
                else
                        APPEND(p->arena, request.removable, *package);
        }
        return request;
}
