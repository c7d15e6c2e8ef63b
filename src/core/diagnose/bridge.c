#include "core/diagnose/bridge.h"
#include "core/diagnose/faults.h"
#include "core/diagnose/findings.h"
#include "core/diagnose/fitness.h"

bool bridge_is_in_use(const DriverFacts *driver) {
        if (!driver->loaded || !streq(driver->bridge.version, driver->loaded))
                return false;
        return !driver_is_in_step(driver);
}

const char *bridge_blocker(Arena *arena, const DriverFacts *driver) {
        if (!driver->loaded)
                return "the nvidia module is not loaded";
        if (!driver_is_kept(driver))
                return or_else(driver->kept.absence, "this driver is not the host's own, so nothing of it is kept");

        if (driver->shadow.path)
                return arena_printf(arena, "the linker picks %s before the driver's libcuda, and it would be hidden",
                                    driver->shadow.path);
        if (driver->bridge.lacks_fabric_manager)
                return arena_printf(arena,
                                    "Fabric Manager was stopped or restarted, and the installed one cannot work with "
                                    "module %s",
                                    driver->loaded);
        return NULL;
}

bool bridge_has_stale_files(const DriverFacts *driver) {
        FOREACH(spec, driver->cdi_specs)
                if (!spec->foreign && !spec->bridged)
                        return true;
        return driver->device_nodes.n > 0;
}

/* What only a plugin of the kubelet can mend. */
static bool pods_cannot_start(const DriverFacts *driver) {
        FOREACH(plugin, driver->consumers.plugins)
                if (plugin->overdue)
                        return true;

        /* The DRA driver writes a spec for each claim, and the sync that is due may redirect it. */
        FOREACH(spec, driver->cdi_specs)
                if (spec->foreign && spec->lacks_file && !driver->bridge.outdated)
                        return true;
        return false;
}

bool bridge_carries_jobs(Arena *arena, const DriverFacts *driver) {
        if (!bridge_is_in_use(driver) || bridge_blocker(arena, driver))
                return false;

        /* With the driver's packages removed, the bridge leads to nothing, and the next boot has no driver. */
        if (!driver_library_version(driver))
                return false;

        if (bridge_has_stale_files(driver) || pods_cannot_start(driver) || fabric_manager_is_down(driver))
                return false;
        return !driver->smi.failure && !gpus_are_all_lost(driver);
}

void findings_add_bridged(Arena *arena, const DriverFacts *driver, Diagnosis *d) {
        const char *since = "", *cause = "";

        if (driver->bridge.since > 0)
                since = arena_printf(arena, " since %s", timestamp_format(arena, driver->bridge.since));
        if (driver->upgrade.summary)
                cause = arena_printf(arena, " %s", driver->upgrade.summary);

        Finding *finding = finding_add(arena, d, FINDING_BRIDGED, "Driver %s has waited%s to replace module %s.%s",
                                       d->versions.libraries, since, driver->loaded, cause);
        finding->advice = advice_after(arena,
                                       "Meanwhile new jobs get the kept libraries of that module. "
                                       "If nvidia-smi refuses them, use " BRIDGE_SMI ".",
                                       remedy_advice(arena, driver, d->remedy));
}

static void add_plugins(Arena *arena, const DriverFacts *driver, Diagnosis *d) {
        FOREACH(plugin, driver->consumers.plugins) {
                if (!plugin->overdue)
                        continue;

                Finding *finding = finding_add(arena, d, FINDING_PLUGIN_DOWN,
                                               "NVIDIA's %s has been gone since %s, so no new pod gets a GPU from it.",
                                               plugin->name, timestamp_format(arena, plugin->gone_since));
                finding->advice = ADVICE("Its pod's log has the cause. If that is the mismatch, a reload fixes it.");
        }
}

static void add_unserved(Arena *arena, const Consumers *consumers, Diagnosis *d) {
        const struct {
                bool applies;
                const char *message;
        } cases[] = {
                { consumers->toolkit_lacks_link,
                  "Just-in-time CDI and nvidia-ctk fail on the bridge, since it could not make the link "
                  "/libnvidia-ml.so.1." },
                { consumers->plugins_lack_link,
                  "A device plugin or DRA driver that mounts the host's root will not come back if its pod restarts. "
                  "It would open the installed NVML, since /usr/lib64/libnvidia-ml.so.1 is not the bridge's link." },
                { consumers->has_x_server,
                  "If the X server restarts, it loads the installed X driver, which refuses the loaded module." },
                { consumers->has_mps,
                  "MPS starts each new server from the installed program, which may refuse the kept libraries." },
                { consumers->vulkan_loads_by_path,
                  "New Vulkan programs fail on the bridge, since NVIDIA's manifest names the installed library by its "
                  "path." },
        };

        FOREACH_ELEMENT(each, cases)
                if (each->applies)
                        finding_add(arena, d, FINDING_BRIDGE_INCOMPLETE, "%s", each->message);
}

void findings_add_bridge_faults(Arena *arena, const DriverFacts *driver, Diagnosis *d) {
        const char *version = driver->bridge.version;

        if (!version || !driver->loaded)
                return;

        if (!streq(version, driver->loaded)) {
                Finding *finding = finding_add(arena, d, FINDING_BRIDGE_BROKEN,
                                               "The bridge gives new processes the libraries of driver %s, but the "
                                               "loaded module is %s.",
                                               version, driver->loaded);
                finding->advice = ADVICE("Take it down: `gpu-lockstepd --bridge down`.");
                return;
        }

        const char *blocker = bridge_blocker(arena, driver);
        if (blocker && bridge_is_in_use(driver))
                finding_add(arena, d, FINDING_BRIDGE_BROKEN, "The bridge is up, but does not help: %s.", blocker);

        if (!blocker && bridge_is_in_use(driver)) {
                add_plugins(arena, driver, d);
                add_unserved(arena, &driver->consumers, d);
        }

        if (!blocker && driver->bridge.failure) {
                Finding *finding =
                        finding_add(arena, d, FINDING_BRIDGE_BROKEN,
                                    "The bridge stays up, but could not be updated: %s.", driver->bridge.failure);
                finding->severity = SEVERITY_WARNING;
                finding->advice = ADVICE("Fix the cause, then run: `lockstepctl bridge`.");
        }
}
