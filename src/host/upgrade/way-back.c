/* The way back: planning it, saving it, and taking it.
 *
 * Each survey saves the installed driver's packages as a set (saved-set.h), and checks by a dry run that the host could
 * go back to the set before. A rollback starts from whatever is installed, since a failed install can leave anything.
 * This file decides which packages must go, which may go, and whether each kernel that matters would have a module. The
 * helper works out the dependencies, and runs dpkg or rpm.
 *
 * Why there is no way back is given as a clause, and NULL means that there is one. */

#include <inttypes.h>

#include "base/log.h"
#include "base/paths.h"
#include "host/observe.h"
#include "host/packages/installed.h"
#include "host/packages/transaction.h"
#include "host/probe.h"
#include "host/upgrade/coverage.h"
#include "host/upgrade/helper.h"
#include "host/upgrade/pending.h"
#include "host/upgrade/way-back.h"

#define SCRATCH CACHE_DIRECTORY "/saving"

static bool has_headers(const Probe *p, const char *release) {
        const Root quiet = root_unrecorded(p->root, p->arena);

        return root_exists(&quiet, arena_printf(p->arena, "/lib/modules/%s/build/Makefile", release));
}

/* Whether that kernel would have a module of the saved version. */
static bool set_serves_kernel(const Probe *p, const SavedSet *set, const char *release) {
        if (!release)
                return false;

        switch (set->modules) {
        case MODULES_UNIVERSAL:
                return true;
        case MODULES_BUILT:
                return has_headers(p, release);
        case MODULES_PRECOMPILED:
                break;
        }
        return strings_contain(set->kernels, release);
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

        if (!next || !running || set_serves_kernel(p, set, next))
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

/* Why no boot would be left with a module of the saved version, as a clause; or NULL. */
static const char *kernel_blocker(const Probe *p, const SavedSet *set) {
        const char *next = p->facts->next.release;
        const char *running = p->facts->disk.release;
        const char *reason = "none was saved for it";

        if (set->modules == MODULES_BUILT)
                reason = "its headers are not installed";

        if (set_serves_kernel(p, set, next))
                return NULL;

        /* A next boot that had no module before the upgrade is none the worse for a rollback. */
        bool next_matters = next && !streq(next, set->bare_kernel) && !kernel_to_remove(p, set);
        if (next_matters)
                return arena_printf(p->arena,
                                    "kernel %s, which the next boot starts, would have no module of driver %s: %s",
                                    next, set->version, reason);

        if (set_serves_kernel(p, set, running))
                return NULL;
        return arena_printf(p->arena, "the running kernel would have no module of driver %s: %s", set->version, reason);
}

/* A package with "nvidia" in its name may be anybody's, so it takes more than that to remove it unasked. */
static bool is_of_another_driver(const Probe *p, const SavedSet *set, const Package *package) {
        uint64_t branch = package_branch(p->arena, package->name);
        const char *version = package_driver_version(p->arena, package->version);
        const char *installed = driver_library_version(p->facts);

        if (upgrade_brings(set, package))
                return true;

        /* What an earlier branch has left behind was there before the upgrade too, even if it could not be saved. */
        if (branch > version_branch(set->version))
                return true;
        if (installed && branch == version_branch(installed) && branch != version_branch(set->version))
                return true;

        if (!version || streq(version, set->version))
                return false;
        return streq(version, set->upgrade_version) || streq(version, installed);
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

/* What the upgrade added to the host, and a rollback takes away again unless something needs it. A new kernel that gets
 * the saved module stays. */
static Changes additions_to_undo(const Probe *p, const SavedSet *set) {
        const char *next = p->facts->next.release;
        Changes additions = {};

        FOREACH(change, set->upgrade) {
                const Package package = { .name = change->name, .version = change->to };

                if (!change->to || !upgrade_brings(set, &package))
                        continue;
                if (!belongs_to(p, &package, next) || kernel_to_remove(p, set))
                        APPEND(p->arena, additions, *change);
        }
        return additions;
}

/* The request for "check" and "restore". */
static HelperRequest plan_rollback(const Probe *p, const SavedSet *set, Packages installed) {
        const char *doomed_kernel = kernel_to_remove(p, set);
        HelperRequest request = {
                .folder = saved_set_folder(p->arena, set->name),
                .packages = packages_still_of_use(p, set, installed),
                .version = set->version,
                .abandoned = set->upgrade_version,
                .installed = installed,
                .changes = additions_to_undo(p, set),
        };

        FOREACH(package, installed) {
                if (stands_beside_saved(p, set, package)) {
                        APPEND(p->arena, request.unwanted, *package);
                        continue;
                }

                if (saved_set_find(set, package->name))
                        continue;

                if (package->of_driver) {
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

/* Changes with the installed packages, apt's marks on them, the kernels and the pending upgrade. */
static uint64_t stamp_of(const Probe *p, const Pending *pending) {
        struct stat marks = {};
        Strings parts = {};

        root_stat(p->root, "/var/lib/apt/extended_states", &marks);
        APPEND(p->arena, parts,
               arena_printf(p->arena, "%" PRIu64 " %" PRIu64, package_database_stamp(p->root),
                            usec_from_timespec(marks.st_mtim)));
        APPEND(p->arena, parts, or_else(p->facts->next.release, ""));

        FOREACH(change, pending->changes)
                APPEND(p->arena, parts, arena_printf(p->arena, "%s %s", change->name, or_else(change->to, "")));

        /* A stored number has to fit a signed integer. */
        return text_hash(strings_join(p->arena, parts, "\n")) & INT64_MAX;
}

static bool change_is_made(const Change *change, Packages installed) {
        FOREACH(package, installed)
                if (streq(package->name, change->name) && streq(package->version, change->to))
                        return true;

        /* An old kernel's modules also go with that kernel. */
        if (change->to || package_is_per_kernel(change->name))
                return false;
        return !package_find(installed, change->name);
}

static bool has_version(Arena *arena, const char *package_version, const char *driver_version) {
        return streq(package_driver_version(arena, package_version), driver_version);
}

/* The modules and firmware of an earlier driver, which zypper has left installed beside those of this one. */
static bool is_left_over(Arena *arena, const Package *package, const char *version) {
        const char *own = package_driver_version(arena, package->version);

        if (!own || !package_is_multiversion(package->name))
                return false;
        return strverscmp(own, version) < 0;
}

/* The libraries can still be the saved ones while an upgrade has replaced other parts of the driver. Saving that
 * mixture would destroy the way back just when it is needed. */
static bool upgrade_has_begun(Arena *arena, const SavedSet *set, Packages installed) {
        FOREACH(package, installed) {
                const SavedPackage *saved = saved_set_find(set, package->name);
                if (!saved || saved->spare || !has_version(arena, saved->version, set->version))
                        continue;
                if (is_left_over(arena, package, set->version))
                        continue;

                if (!has_version(arena, package->version, set->version))
                        return true;
        }

        if (streq(set->upgrade_version, set->version))
                return false;

        FOREACH(change, set->upgrade)
                if (package_moves_with_driver(change->name) && change_is_made(change, installed))
                        return true;
        return false;
}

/* Why what is installed is no driver to go back to, or NULL. */
static const char *installation_blocker(const Probe *p, const char *version, Packages installed) {
        const DriverFacts *driver = p->facts;

        if (driver->transaction.sign)
                return driver->transaction.sign;
        if (driver->unfinished_packages.n > 0)
                return arena_printf(p->arena, "%s is not fully installed", driver->unfinished_packages.items[0]);
        if (!streq(driver->disk.version, version) && !streq(driver->next.version, version))
                return arena_printf(p->arena, "no kernel has a module of the installed driver, %s", version);

        FOREACH(package, installed)
                if (package->of_driver && has_version(p->arena, package->version, version))
                        return NULL;
        return arena_printf(p->arena, "driver %s was not installed from packages", version);
}

static bool upgrade_replaces(Changes upgrade, const Package *package) {
        FOREACH(change, upgrade)
                if (streq(change->name, package->name))
                        return true;
        return false;
}

/* NVIDIA's precompiled rpm stays installed beside its successor, whose module a reinstall would replace. */
static bool is_module_of_another_version(Arena *arena, const Package *package, const char *version) {
        const char *own = package_driver_version(arena, package->version);

        return package->of_driver && package_is_per_kernel(package->name) && own && !streq(own, version);
}

/* By the time that an upgrade is pending, the archive may have dropped what it replaces. So all that is likely to move
 * with the driver is saved from the start. */
static Packages packages_to_save(Arena *arena, const char *version, Packages installed, const Pending *pending) {
        Packages gated = packages_gated(arena, installed);
        Packages wanted = {};

        FOREACH(package, installed) {
                /* One version of the driver may have several of these, for several kernels. */
                if (package_is_multiversion(package->name)) {
                        if (has_version(arena, package->version, version))
                                APPEND(arena, wanted, *package);
                        continue;
                }

                if (package_find(wanted, package->name) || is_module_of_another_version(arena, package, version))
                        continue;

                /* rpm's kernels are added and removed, and never replaced. */
                if (package_is_rpm_kernel(package->name))
                        continue;

                if (package_find(gated, package->name) || has_version(arena, package->version, version) ||
                    upgrade_replaces(pending->changes, package))
                        APPEND(arena, wanted, *package);
        }
        return wanted;
}

/* What a package means to a set. */
typedef enum Role {
        ROLE_OWN,      /* there is no set without it */
        ROLE_LEFTOVER, /* of another kernel or another driver, so no rollback depends on it */
        ROLE_OTHER,    /* a rollback may need it, if the upgrade changes it */
} Role;

/* With RHEL's stable kernel interface, a package that is named after one kernel can serve a later one. */
static bool provides_module(const Probe *p, const Package *package, const Module *module, const char *version) {
        if (!streq(module->version, version))
                return false;
        return belongs_to(p, package, module->release) || streq(package->name, package_of_file(p, module->path));
}

static Role role_of(const Probe *p, const Package *package, const char *version) {
        const char *own_version = package_driver_version(p->arena, package->version);

        if (!package->of_driver)
                return ROLE_OTHER;

        if (package_is_per_kernel(package->name)) {
                if (provides_module(p, package, &p->facts->disk, version))
                        return ROLE_OWN;
                return provides_module(p, package, &p->facts->next, version) ? ROLE_OWN : ROLE_LEFTOVER;
        }

        if (streq(own_version, version))
                return ROLE_OWN;

        /* Ubuntu's firmware has its version in its name, so it is never upgraded. */
        return own_version && strstr(package->name, own_version) ? ROLE_LEFTOVER : ROLE_OTHER;
}

/* The changes that a rollback could leave as they are, if the dependencies allow that. */
static Changes dispensable_changes(const Probe *p, const SavedSet *set, Packages wanted) {
        Changes changes = {};

        FOREACH(change, set->upgrade) {
                const Package *package = package_find(wanted, change->name);

                if (package && role_of(p, package, set->version) == ROLE_OTHER)
                        APPEND(p->arena, changes, *change);
        }
        return changes;
}

static HelperReply save_files(const Probe *p, const SavedSet *old, const SavedSet *set, Packages wanted) {
        HelperRequest request = {
                .folder = saved_set_folder(p->arena, set->name),
                .packages = old->packages,
                .wanted = wanted,
                .changes = dispensable_changes(p, set, wanted),
                .caches = strings_of(p->arena, ARGV((CACHE_DIRECTORY "/apt"), (CACHE_DIRECTORY "/dnf"),
                                                    "/var/cache/apt/archives", "/var/cache/dnf", "/var/cache/libdnf5",
                                                    "/var/cache/zypp/packages", "/var/cache/akmods")),
                .scratch = SCRATCH,
        };
        const char *folders[] = { request.folder, request.scratch };

        tree_remove(SCRATCH);
        FOREACH_ELEMENT(folder, folders) {
                int r = mkdir_parents(arena_printf(p->arena, "%s/", *folder));
                if (r < 0)
                        return (HelperReply){
                                .outcome = HELPER_REFUSED,
                                .error = arena_printf(p->arena, "cannot make %s: %s", *folder, describe_errno(r)),
                        };
        }

        HelperReply reply = helper_ask(p->arena, manager_find(set->manager), HELPER_SAVE, request);
        tree_remove(SCRATCH);
        return reply;
}

static const char *kernel_of_package(const Probe *p, const SavedPackage *saved) {
        const Package package = { .name = saved->name, .version = saved->version };
        Strings releases = {};

        root_list(p->root, "/lib/modules", "*", &releases);
        FOREACH(release, releases)
                if (package_belongs_to_kernel(p->arena, &package, *release))
                        return *release;
        return NULL;
}

/* All of a set but its packages. */
static SavedSet describe(const Probe *p, const char *version, Packages installed, const Pending *pending) {
        const Module *running = &p->facts->disk;
        const Module *next = &p->facts->next;
        SavedSet set = {
                .version = version,
                .manager = pending->manager,
                .time = clock_now(CLOCK_REALTIME),
                .stamp = stamp_of(p, pending),
                .upgrade = pending->changes,
                .upgrade_version = pending->changes.n > 0 ? pending->version : NULL,
        };

        if (!packages_are_precompiled(installed))
                set.modules = MODULES_BUILT;
        else if (package_find(installed, "kmod-nvidia"))
                set.modules = MODULES_UNIVERSAL;

        if (set.modules == MODULES_BUILT)
                set.kernels = kernels_with_module(p, version);

        if (streq(running->version, version))
                strings_add(p->arena, &set.kernels, running->release);

        if (streq(next->version, version))
                strings_add(p->arena, &set.kernels, next->release);
        else
                set.bare_kernel = next->release;
        return set;
}

static const char *unsaved_cause(Arena *arena, const HelperReply *reply, const Package *package) {
        FOREACH(unsaved, reply->unsaved)
                if (streq(unsaved->name, package->name))
                        return text_excerpt(arena, unsaved->cause);
        return NULL;
}

/* Returns why there is no way back from the pending upgrade, or NULL. The set is written if it has all of the driver's
 * own packages. */
static const char *save_set(const Probe *p, const SavedSet *old, SavedSet *set, Packages wanted) {
        uint64_t database = package_database_stamp(p->root);
        const char *blocker = NULL;
        Error error;

        HelperReply reply = save_files(p, old, set, wanted);
        if (reply.outcome != HELPER_DONE)
                return reply.error;
        if (package_database_stamp(p->root) != database)
                return "the installed packages changed while they were being saved";

        FOREACH(package, wanted) {
                Role role = role_of(p, package, set->version);
                const char *cause = unsaved_cause(p->arena, &reply, package);

                FOREACH(saved, reply.packages)
                        if (streq(saved->name, package->name)) {
                                saved->spare = !package->of_driver;
                                saved->optional = role == ROLE_LEFTOVER;
                                saved->kernel = kernel_of_package(p, saved);
                        }

                if (cause && role == ROLE_OWN)
                        return cause;
                if (!cause || !upgrade_replaces(set->upgrade, package))
                        continue;

                /* The next survey tries again. */
                set->stamp = 0;
                if (role == ROLE_OTHER)
                        blocker = cause;
        }

        set->packages = reply.packages;

        int r = saved_set_write(p->arena, set, &error);
        if (r < 0)
                return arena_strdup(p->arena, error.message);

        if (!old->version)
                log_info("Saved the packages of driver %s in %s, as the way back.", set->name,
                         saved_set_folder(p->arena, set->name));
        return blocker;
}

/* A rollback can remove a kernel that came with the upgrade, but not once it runs. */
static const char *upgrade_kernel_blocker(const Probe *p, const SavedSet *set, const Pending *pending) {
        if (set->modules == MODULES_PRECOMPILED && pending->brings_kernel && pending->needs_reboot)
                return arena_printf(p->arena, "the upgrade reboots into a new kernel, which has no module of driver %s",
                                    set->version);

        /* With DKMS, the upgrade has been judged to bring that kernel's headers. */
        if (set->modules == MODULES_BUILT && pending->brings_kernel)
                return NULL;
        return kernel_blocker(p, set);
}

/* Whether the set has another revision than the installed one, with no upgrade half done. */
static bool holds_other_revision(const Probe *p, const SavedSet *set, Packages installed) {
        if (!set->revision || !p->facts->revision || streq(set->revision, p->facts->revision))
                return false;
        if (upgrade_has_begun(p->arena, set, installed))
                return false;

        /* A package that has only come or gone makes no other driver. */
        FOREACH(package, installed) {
                const SavedPackage *saved = saved_set_find(set, package->name);

                if (saved && has_version(p->arena, saved->version, set->version) &&
                    !package_is_multiversion(package->name) && !streq(saved->version, package->version))
                        return true;
        }
        return false;
}

/* The name of the folder for what is installed. */
static const char *name_for_installed(const Probe *p, SavedSets sets, const char *version, Packages installed) {
        const char *name = version;

        FOREACH(set, sets) {
                if (!streq(set->version, version))
                        continue;
                if (!holds_other_revision(p, set, installed))
                        return set->name;
                name = p->facts->revision;
        }
        return name;
}

static const char *save_installed(const Probe *p, const char *name, Packages installed, const Pending *pending) {
        const char *version = driver_library_version(p->facts);
        SavedSet old = {};

        /* One that cannot be read is replaced. */
        saved_set_read(p->root, name, &old, &(Error){});
        bool is_saved = old.version && saved_set_is_complete(p->root, &old);

        if (is_saved && old.stamp == stamp_of(p, pending))
                return upgrade_kernel_blocker(p, &old, pending);
        if (is_saved && upgrade_has_begun(p->arena, &old, installed))
                return upgrade_kernel_blocker(p, &old, pending);

        const char *blocker = installation_blocker(p, version, installed);
        if (blocker)
                return blocker;

        SavedSet set = describe(p, version, installed, pending);
        set.name = name;

        blocker = save_set(p, &old, &set, packages_to_save(p->arena, version, installed, pending));
        saved_set_tidy(p->arena, name);

        return blocker ? blocker : upgrade_kernel_blocker(p, &set, pending);
}

/* A dry run, so that a hold or a dependency that stands in the way costs no drain. */
static void check_set(const Probe *p, SavedSet *set, Packages installed) {
        uint64_t stamp = pending_stamp(p->root);
        Error error;

        if (set->checked == stamp || p->facts->transaction.sign)
                return;

        HelperRequest request = plan_rollback(p, set, installed);
        HelperReply reply = helper_ask(p->arena, manager_find(set->manager), HELPER_CHECK, request);

        /* A check that came to no answer must not keep a rollback from being tried. */
        if (reply.outcome != HELPER_DONE && reply.outcome != HELPER_REFUSED) {
                log_warning("Cannot check the way back to driver %s: %s.", set->version, reply.error);
                return;
        }

        set->blocker = reply.error;
        set->checked = stamp;

        int r = saved_set_write(p->arena, set, &error);
        if (r < 0)
                log_warning("Cannot note the check of the way back: %s.", error.message);
}

static bool is_rejected(Strings rejected, const char *version, const char *revision) {
        return strings_contain(rejected, version) || strings_contain(rejected, revision);
}

/* A rejected driver is no way back, so its set must not push out one that is. */
static bool is_better_way_back(const SavedSet *a, const SavedSet *b, Strings rejected) {
        bool a_is_rejected = is_rejected(rejected, a->version, a->revision);
        bool b_is_rejected = is_rejected(rejected, b->version, b->revision);

        if (a_is_rejected != b_is_rejected)
                return b_is_rejected;
        return a->time > b->time;
}

/* The set of the driver that was installed last before this one, or NULL. */
static SavedSet *previous_set(SavedSets sets, const char *name, Strings rejected) {
        SavedSet *previous = NULL;

        FOREACH(set, sets) {
                if (streq(set->name, name))
                        continue;
                if (!previous || is_better_way_back(set, previous, rejected))
                        previous = set;
        }
        return previous;
}

const char *way_back_save(const Probe *p, Packages installed, const Pending *pending, Strings rejected) {
        const char *version = driver_library_version(p->facts);
        SavedSets sets = saved_sets(p->root);
        Strings kept = {};

        if (!version)
                return "the installed driver's version cannot be told";

        /* Older sets go first, which makes room. A broken install is no reason to give up any of them. */
        const char *name = name_for_installed(p, sets, version, installed);
        SavedSet *previous = previous_set(sets, name, rejected);
        APPEND(p->arena, kept, name);
        if (previous)
                APPEND(p->arena, kept, previous->name);
        if (!installation_blocker(p, version, installed))
                saved_sets_retain(p->arena, kept);

        if (previous)
                check_set(p, previous, installed);

        if (is_rejected(rejected, version, p->facts->revision))
                return arena_printf(p->arena, "the installed driver, %s, is rejected", name);
        return save_installed(p, name, installed, pending);
}

void probe_way_back(const Probe *p) {
        SavedSets sets = saved_sets(p->root);

        FOREACH(set, sets) {
                Saved saved = {
                        .version = set->version,
                        .revision = set->revision,
                        .time = set->time,
                        .needs_reboot = !set_serves_kernel(p, set, p->facts->disk.release),
                        .blocker = kernel_blocker(p, set),
                };

                if (!saved.blocker && set->blocker && set->checked == pending_stamp(p->root))
                        saved.blocker = set->blocker;
                APPEND(p->arena, p->facts->saved, saved);
        }
}

Strings way_back_kernels(const Probe *p) {
        SavedSets sets = saved_sets(p->root);
        Strings releases = {};

        FOREACH(set, sets) {
                if (set->modules != MODULES_PRECOMPILED)
                        continue;

                FOREACH(release, set->kernels)
                        strings_add(p->arena, &releases, *release);
        }
        return releases;
}

/* What only the upgrade needed makes room for the rollback, which may be due to a full disk. */
static void drop_downloads(const Root *root) {
        Strings files = root_glob(root, CACHE_DIRECTORY "/apt/*.deb");

        strings_extend(root->arena, &files, root_glob(root, CACHE_DIRECTORY "/dnf/*/packages/*.rpm"));
        FOREACH(file, files)
                unlink(*file);
}

static Status install_set(const Probe *p, const SavedSet *set, Error *error) {
        const PackageManager *manager = manager_find(set->manager);
        Packages installed = {};

        int r = manager->list(p->arena, &installed, error);
        if (r < 0)
                return STATUS_REFUSED;

        drop_downloads(p->root);
        return helper_change(p->arena, manager, HELPER_RESTORE, plan_rollback(p, set, installed), error);
}

/* The package manager's word is not enough: this is what the next job and the next boot will meet. */
static Status confirm(const Root *root, const SavedSet *set, Error *error) {
        DriverFacts driver = observe_driver_files(root);
        const char *libraries = driver_library_version(&driver);
        const Module *next = &driver.next;

        if (!streq(libraries, set->version))
                return fail(error, STATUS_FAILED, "its packages are installed, but the libraries are %s",
                            or_else(libraries, "missing"));

        /* A module that akmods has still to build is the repair's next step. */
        if (set->modules == MODULES_BUILT || !next->release || streq(next->release, set->bare_kernel))
                return STATUS_DONE;

        if (!streq(next->version, set->version))
                return fail(error, STATUS_FAILED,
                            "its packages are installed, but kernel %s, which the next boot starts, has no module "
                            "of that version",
                            next->release);
        return STATUS_DONE;
}

/* Reads the set that the name leads to. With none, the error is that of the folder with this name. */
static int read_set(const Probe *p, const char *name, SavedSet *ret, Error *error) {
        const Saved *saved = driver_find_saved(p->facts, name);
        SavedSets sets = saved_sets(p->root);

        FOREACH(set, sets)
                if (saved && streq(set->version, saved->version) && streq(set->revision, saved->revision))
                        name = set->name;
        return saved_set_read(p->root, name, ret, error);
}

static Status restore(const Root *root, const char *name, Error *error) {
        DriverFacts driver = observe_driver_files(root);
        const Probe *p = &(Probe){ root, root->arena, &driver };
        SavedSet set;

        if (driver.transaction.sign)
                return fail(error, STATUS_DEFERRED, "%s", driver.transaction.sign);

        /* rpm does not take this lock, and it runs more than once. */
        int r = zypp_lock(error);
        if (r < 0)
                return STATUS_DEFERRED;

        r = read_set(p, name, &set, error);
        if (r < 0)
                return STATUS_REFUSED;

        const char *blocker = kernel_blocker(p, &set);
        if (blocker)
                return fail(error, STATUS_REFUSED, "%s", blocker);

        /* Kernels may have been installed since the set was saved. */
        Coverage coverage = { .kernels = kernels_with_module(p, NULL), .bare_kernel = set.bare_kernel };
        strings_extend(p->arena, &coverage.kernels, set.kernels);

        Status status = install_set(p, &set, error);
        if (status != STATUS_DONE)
                return status;

        status = confirm(root, &set, error);
        if (status != STATUS_DONE)
                return status;

        r = coverage_restore(manager_find(set.manager), &coverage, error);
        if (r < 0)
                return STATUS_FAILED;

        /* The driver that was left is nothing to go back to. */
        saved_sets_retain(root->arena, strings_of(root->arena, ARGV(set.name)));
        return STATUS_DONE;
}

Status way_back_restore(const char *name, Error *error) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        Error cause = {};

        Status status = restore(&(Root){ .arena = arena }, name, &cause);
        if (status == STATUS_DEFERRED)
                return fail(error, status, "%s", cause.message);
        if (status != STATUS_DONE)
                return fail(error, status, "Cannot go back to driver %s: %s", name, cause.message);
        return STATUS_DONE;
}
