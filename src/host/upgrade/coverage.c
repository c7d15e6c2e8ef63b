#include "host/upgrade/coverage.h"
#include "base/log.h"
#include "base/process.h"
#include "host/driver/build.h"
#include "host/driver/module.h"
#include "host/observe.h"

bool kernel_is_installed(const Probe *p, const char *release) {
        const Root quiet = root_unrecorded(p->root, p->arena);

        return root_exists(&quiet, arena_printf(p->arena, "/boot/vmlinuz-%s", release)) ||
               root_exists(&quiet, arena_printf(p->arena, "/boot/vmlinux-%s", release)) ||
               root_exists(&quiet, arena_printf(p->arena, "/lib/modules/%s/vmlinuz", release));
}

/* As it is now, whatever the facts say. */
static Module module_of(const Probe *p, const char *release) {
        DriverFacts facts = *p->facts;

        facts.unreadable.items = NULL;
        facts.unreadable.n = 0;

        probe_modules(&(Probe){ p->root, p->arena, &facts }, release, NULL);
        return facts.disk;
}

Strings kernels_with_module(const Probe *p, const char *version) {
        Strings releases = {};
        Strings found = {};

        root_list(p->root, "/lib/modules", "*", &releases);
        FOREACH(release, releases) {
                if (!kernel_is_installed(p, *release))
                        continue;

                Module module = module_of(p, *release);
                if (module.version && (!version || streq(module.version, version)))
                        APPEND(p->arena, found, *release);
        }
        return found;
}

Coverage coverage_of_host(Arena *arena) {
        const Root *root = &(Root){ .arena = arena };
        DriverFacts driver = observe_driver_files(root);

        return (Coverage){
                .kernels = kernels_with_module(&(Probe){ root, arena, &driver }, driver_library_version(&driver)),
                .bare_kernel = driver.next.version ? NULL : driver.next.release,
        };
}

static bool module_fits(const Module *module, const char *version) {
        return streq(module->version, version) && !module->built_for;
}

/* Such a host may have DKMS and the source too, but no key to sign with. */
static bool modules_are_precompiled(Arena *arena, const PackageManager *manager) {
        Packages installed;

        return manager->list(arena, &installed, &(Error){}) >= 0 && !packages_build_modules(installed);
}

static int cover_kernel(const Probe *p, const PackageManager *manager, const char *release, Error *error) {
        const char *version = driver_library_version(p->facts);
        Module module = module_of(p, release);
        Error cause;

        if (module_fits(&module, version))
                return 0;

        /* akmods builds for a kernel when that boots. */
        if (module.build.builder != BUILDER_DKMS || modules_are_precompiled(p->arena, manager))
                return 0;

        if (module.build.missing_headers) {
                log_warning("Kernel %s has no module of driver %s, because %s is not installed.", release, version,
                            module.build.missing_headers);
                return 0;
        }

        log_info("Having DKMS install driver %s for kernel %s.", version, release);
        int r = build_run_with_path(&module, version, build_search_path(p->arena, manager->name), &cause);

        module = module_of(p, release);
        if (module_fits(&module, version)) {
                build_forget(release, version);

                /* DKMS syncs nothing, and the record is about to say that the driver is in place. */
                return program_run(ARGV("sync", "--file-system", module.path), USEC_INFINITY, error);
        }

        if (r >= 0)
                return fail(error, -ENOENT, "DKMS reports success, but kernel %s has no module of driver %s", release,
                            version);
        if (!module.build.error)
                return fail(error, r, "DKMS cannot build driver %s for kernel %s: %s", version, release, cause.message);
        return fail(error, r, "DKMS cannot build driver %s for kernel %s: \"%s\"; the log is %s", version, release,
                    module.build.error, module.build.log);
}

int coverage_restore(const PackageManager *manager, const Coverage *coverage, Error *error) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        const Root *root = &(Root){ .arena = arena };
        DriverFacts driver = observe_driver_files(root);
        const Probe *p = &(Probe){ root, arena, &driver };
        const char *next = driver.next.release;
        Strings required = {};
        Strings kernels = {};
        int result = 0;

        if (driver.disk.release)
                APPEND(arena, required, driver.disk.release);
        if (next && !streq(next, coverage->bare_kernel))
                strings_add(arena, &required, next);

        strings_extend(arena, &kernels, required);
        if (next)
                strings_add(arena, &kernels, next);
        FOREACH(release, coverage->kernels)
                if (kernel_is_installed(p, *release))
                        strings_add(arena, &kernels, *release);

        /* One failure must not cost the other kernels their modules. */
        FOREACH(release, kernels) {
                Error cause;

                int r = cover_kernel(p, manager, *release, &cause);
                if (r >= 0)
                        continue;

                if (result == 0 && strings_contain(required, *release))
                        result = fail(error, r, "%s", cause.message);
                else
                        log_warning("%s.", cause.message);
        }
        return result;
}
