#include "core/upgrade/judge.h"
#include "core/diagnose/revision.h"

typedef struct Judge {
        Arena *arena;
        const Installation *host;
        Pending *pending;
        Packages after; /* what would be installed after the transaction, but for transitional packages */
} Judge;

static const Change *change_of(const Judge *j, const char *name) {
        FOREACH(change, j->pending->changes)
                if (streq(change->name, name))
                        return change;
        return NULL;
}

static bool is_of_driver(const Judge *j, const char *name) {
        const Package *installed = package_find(j->host->packages, name);

        return installed ? installed->of_driver : package_moves_with_driver(name);
}

static const ModulePackage *module_of(const Judge *j, const char *name, const char *version) {
        FOREACH(module, j->host->modules)
                if (streq(module->name, name) && streq(module->version, version))
                        return module;
        return NULL;
}

/* An essential package needs one of its own kind. Any other follows the driver. */
static bool can_succeed(const Judge *j, const char *successor, const char *name) {
        if (!package_is_essential(name))
                return package_is_essential(successor);
        return streq(package_pattern(j->arena, successor, true), package_pattern(j->arena, name, true));
}

/* Ubuntu ends a branch with empty packages that keep its version, and depend on those of the next one. */
static bool is_transitional(const Judge *j, const Change *change) {
        uint64_t branch = package_branch(j->arena, change->name);

        if (branch == 0 || !change->from)
                return false;

        FOREACH(other, j->pending->changes) {
                if (other->from || package_branch(j->arena, other->name) <= branch)
                        continue;
                if (can_succeed(j, other->name, change->name))
                        return true;
        }
        return false;
}

static Packages installed_after(const Judge *j) {
        Packages after = {};

        FOREACH(package, j->host->packages)
                if (!change_of(j, package->name))
                        APPEND(j->arena, after, *package);

        FOREACH(change, j->pending->changes)
                if (change->to && !is_transitional(j, change))
                        APPEND(j->arena, after, { .name = change->name, .version = change->to });
        return after;
}

static bool keeps_version(const Judge *j) {
        return streq(j->pending->version, j->host->version);
}

/* The version of the driver that this change brings, or NULL if it tells nothing about that. */
static const char *change_driver_version(const Judge *j, const Change *change) {
        if (!is_of_driver(j, change->name) || is_transitional(j, change))
                return NULL;

        /* Some packages of the driver have version numbers of their own. One that is installed counts if it has the
         * driver's version now, and a new one counts if it is essential. */
        bool counts;
        if (change->from)
                counts = streq(package_driver_version(j->arena, change->from), j->host->version);
        else
                counts = package_is_essential(change->name);
        if (!counts)
                return NULL;

        return package_driver_version(j->arena, change->to);
}

/* Sets the pending version. Like the other judge_*() functions, it returns a blocker or NULL. */
static const char *judge_incoming_version(const Judge *j) {
        const Change *previous = NULL;

        j->pending->version = j->host->version;

        FOREACH(change, j->pending->changes) {
                const char *version = change_driver_version(j, change);
                if (!version)
                        continue;

                if (previous && !streq(version, j->pending->version))
                        return arena_printf(j->arena,
                                            "The repository is half published: it has %s at %s, but %s at %s.",
                                            previous->name, j->pending->version, change->name, version);

                previous = change;
                j->pending->version = version;
        }
        return NULL;
}

/* The revision that the changes bring, if they replace one of the driver's own packages and keep its version. */
static const char *incoming_revision(const Judge *j) {
        Packages replaced = {};

        FOREACH(change, j->pending->changes)
                if (change->from && change->to)
                        APPEND(j->arena, replaced, { .name = change->name, .version = change->from });

        if (!keeps_version(j) || !packages_revision(j->arena, replaced, j->host->version))
                return NULL;

        /* A new epoch alone gives the same revision. */
        const char *revision = packages_revision(j->arena, j->after, j->host->version);
        if (streq(revision, packages_revision(j->arena, j->host->packages, j->host->version)))
                return NULL;
        return revision;
}

/* One of the packages that has a module of that flavour, or its source; or NULL. */
static const Package *find_flavour(const Judge *j, Packages packages, bool open) {
        FOREACH(package, packages) {
                if (matches(package->name, "*-open *-open-*") != open)
                        continue;
                if (package_builds_module(package->name) || module_of(j, package->name, package->version))
                        return package;
        }
        return NULL;
}

/* Either flavour meets the driver's dependencies, so the package manager takes the other where one is not published. */
static const char *judge_flavour(const Judge *j) {
        const Package *open = find_flavour(j, j->host->packages, true);
        const Package *proprietary = find_flavour(j, j->host->packages, false);
        bool has_both = open && proprietary;
        bool uses_open = has_both ? j->host->is_open : open != NULL;

        const Package *own = uses_open ? open : proprietary;
        const Package *other = find_flavour(j, j->after, !uses_open);
        if (!own || !other)
                return NULL;
        if (has_both && find_flavour(j, j->after, uses_open))
                return NULL;

        return arena_printf(j->arena,
                            "The upgrade would change the module's flavour, from %s to %s: the %s module of driver %s "
                            "is not on offer. Wait for it, or install the other yourself.",
                            own->name, other->name, uses_open ? "open" : "proprietary", j->pending->version);
}

/* DKMS's package meets those dependencies too, but its module lacks the distribution's signature. */
static const char *judge_move_to_dkms(const Judge *j) {
        if (packages_build_modules(j->host->packages) || !packages_build_modules(j->after))
                return NULL;

        FOREACH(change, j->pending->changes)
                if (module_of(j, change->name, change->to))
                        return NULL;

        FOREACH(package, j->host->packages)
                if (module_of(j, package->name, package->version))
                        return arena_printf(
                                j->arena,
                                "The upgrade would build the module with DKMS, in place of %s: no precompiled "
                                "module of driver %s is on offer. Wait for it, or change to DKMS yourself.",
                                package->name, j->pending->version);
        return NULL;
}

static const char *judge_left_behind(const Judge *j) {
        const char *old = j->host->version;

        if (keeps_version(j))
                return NULL;

        FOREACH(package, j->after) {
                if (!package_is_essential(package->name))
                        continue;
                if (!streq(package_driver_version(j->arena, package->version), old))
                        continue;

                const char *reason = "it is pinned or locked, or the repository is half published";
                if (package->held)
                        reason = "it is on hold";
                return arena_printf(j->arena, "%s would stay at %s while the driver moves to %s: %s.", package->name,
                                    old, j->pending->version, reason);
        }
        return NULL;
}

/* dnf removes the oldest kernel when it installs a new one. */
static bool is_unused_rpm_kernel(const Judge *j, const Change *change) {
        const char *running = release_stem(j->arena, j->host->running.release);

        if (!package_is_rpm_kernel(change->name))
                return false;
        return !streq(release_stem(j->arena, or_else(change->from, "")), running);
}

static bool brings_essential(const Judge *j) {
        FOREACH(change, j->pending->changes)
                if (change->to && package_is_essential(change->name))
                        return true;
        return false;
}

static const char *judge_removals(const Judge *j) {
        FOREACH(change, j->pending->changes) {
                if (change->to)
                        continue;
                if (package_is_essential(change->name) && !brings_essential(j))
                        return arena_printf(j->arena, "The upgrade would remove %s, and bring nothing in its place.",
                                            change->name);
                if (is_unused_rpm_kernel(j, change) || is_of_driver(j, change->name))
                        continue;

                return arena_printf(j->arena, "The upgrade would remove %s, which is no part of the driver.",
                                    change->name);
        }
        return NULL;
}

/* The release of the kernel that this change installs, or NULL. */
static const char *change_kernel_release(const Change *change) {
        if (!change->to)
                return NULL;
        if (matches(change->name, "kernel kernel-core kernel-64k kernel-64k-core"))
                return change->to;
        if (!change->from && matches(change->name, "linux-image-[0-9]*"))
                return startswith(change->name, "linux-image-");
        return NULL;
}

static const char *incoming_kernel(const Judge *j) {
        const char *newest = NULL;

        FOREACH(change, j->pending->changes) {
                const char *release = change_kernel_release(change);
                if (!release)
                        continue;

                if (!newest || strverscmp(release, newest) > 0)
                        newest = release;
        }
        return newest;
}

/* Whether that version of the package has a precompiled module for the kernel. */
static bool package_serves_kernel(const Judge *j, const char *name, const char *version, const Kernel *kernel) {
        const ModulePackage *module = module_of(j, name, version);

        if (!module)
                return streq(name, kernel->module_package);

        FOREACH(release, module->kernels)
                if (streq(release_stem(j->arena, *release), release_stem(j->arena, kernel->release)))
                        return true;
        return false;
}

static bool replaces_module(const Judge *j, const Kernel *kernel) {
        FOREACH(change, j->pending->changes)
                if (change->from && package_serves_kernel(j, change->name, change->from, kernel))
                        return true;
        return false;
}

/* Whether that kernel will have a module of the pending version. */
static bool is_covered(const Judge *j, const Kernel *kernel) {
        /* Without the kernel's headers, DKMS builds nothing and still reports success. */
        const char *headers = arena_printf(j->arena, "linux-headers-%s", kernel->release);
        bool has_headers = kernel->has_headers || package_find(j->after, headers);
        if (has_headers && packages_build_modules(j->after))
                return true;

        FOREACH(package, j->after) {
                if (!package_serves_kernel(j, package->name, package->version, kernel))
                        continue;
                if (keeps_version(j) || change_of(j, package->name))
                        return true;
        }

        return keeps_version(j) && kernel->has_module && !replaces_module(j, kernel);
}

/* Also sets brings_kernel and needs_reboot. */
static const char *judge_kernels(const Judge *j) {
        const Kernel *running = &j->host->running;
        const char *incoming = incoming_kernel(j);
        Kernel next = j->host->next;

        if (incoming)
                next = (Kernel){ .release = incoming };

        j->pending->brings_kernel = incoming != NULL;
        j->pending->needs_reboot = !is_covered(j, running);

        if (next.release && is_covered(j, &next))
                return NULL;

        /* An installed kernel that has no module today is not the upgrade's fault, unless the upgrade needs it. */
        bool next_matters = incoming || next.has_module || j->pending->needs_reboot;
        if (!next_matters)
                return NULL;

        const char *reason = "the repository has none for it";
        if (packages_build_modules(j->after))
                reason = "its headers are not installed";

        const char *role = next.release ? ", which the next boot starts," : "";
        return arena_printf(j->arena, "After the upgrade, kernel %s%s would have no module of driver %s: %s.",
                            or_else(next.release, running->release), role, j->pending->version, reason);
}

void judge_transaction(Arena *arena, const Installation *host, Pending *pending) {
        Judge j = { .arena = arena, .host = host, .pending = pending };

        j.after = installed_after(&j);

        const char *blocker = judge_incoming_version(&j);
        pending->revision = incoming_revision(&j);
        if (pending->changes.n == 0 || pending->blocker)
                return;

        /* This runs even after another blocker, because it fills in facts that the status shows. */
        const char *kernel_blocker = judge_kernels(&j);

        if (!blocker)
                blocker = judge_flavour(&j);
        if (!blocker)
                blocker = judge_move_to_dkms(&j);
        if (!blocker)
                blocker = judge_left_behind(&j);
        if (!blocker)
                blocker = judge_removals(&j);
        if (!blocker)
                blocker = kernel_blocker;
        pending->blocker = blocker;
}
