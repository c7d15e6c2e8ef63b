/* Saving the way back.
 *
 * Each survey saves the installed driver's packages as a set (saved-set.h), and has the way to the set before it
 * checked (way-back.h). This file decides which packages a set has, which of them it cannot do without, and which sets
 * are kept. The helper finds their files.
 *
 * Why there is no way back is given as a clause, and NULL means that there is one. */

#include <inttypes.h>

#include "base/log.h"
#include "base/paths.h"
#include "host/packages/installed.h"
#include "host/upgrade/coverage.h"
#include "host/upgrade/helper.h"
#include "host/upgrade/pending.h"
#include "host/upgrade/saving.h"
#include "host/upgrade/way-back.h"

#define SCRATCH CACHE_DIRECTORY "/saving"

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
        return package_belongs_to_kernel(p->arena, package, module->release) ||
               streq(package->name, package_of_file(p, module->path));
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
        return way_back_kernel_blocker(p, set);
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
                way_back_check(p, previous, installed);

        if (is_rejected(rejected, version, p->facts->revision))
                return arena_printf(p->arena, "the installed driver, %s, is rejected", name);
        return save_installed(p, name, installed, pending);
}
