#include "base/sentence.h"
#include "core/diagnose/faults.h"
#include "core/diagnose/findings.h"

static void add_transaction(Arena *arena, const Transaction *transaction, Diagnosis *d) {
        Finding *finding = finding_add(arena, d, FINDING_PACKAGES_UNFINISHED, "Packages are being changed: %s.",
                                       transaction->sign);
        finding->severity = SEVERITY_WARNING;
        finding->advice = ADVICE("Nothing is judged until it has ended.");
}

static void add_unreadable(Arena *arena, const Unreadable *file, Diagnosis *d) {
        Finding *finding = finding_add(arena, d, FINDING_UNREADABLE, "Cannot read %s: %s.", file->path, file->cause);
        if (!file->essential)
                finding->severity = SEVERITY_INFO;

        if (file->denied)
                finding->advice = ADVICE("Run it as root to check this too.");
        else if (file->essential && !startswith(file->path, "/sys/"))
                finding->advice = ADVICE("Fix the file, or reinstall what it belongs to.");
}

static const char *pending_describe(Arena *arena, const Pending *pending, const char *libraries) {
        const char *since = timestamp_format(arena, pending->since);
        bool keeps_version = streq(pending->version, libraries);

        if (pending->revision)
                return arena_printf(arena, "The upgrade of the driver to revision %s has waited since %s.",
                                    pending->revision, since);
        if (pending->changes.n == 0 && (!pending->version || keeps_version))
                return arena_printf(arena, "Since %s, it cannot be told whether an upgrade of the driver waits.",
                                    since);
        if (keeps_version)
                return arena_printf(arena, "Packages that move with driver %s have waited since %s: %s and %zu more.",
                                    pending->version, since, pending->changes.items[0].name, pending->changes.n - 1);

        bool is_downgrade = libraries && pending->version && strverscmp(pending->version, libraries) < 0;
        return arena_printf(arena, "The %s of the driver from %s to %s has waited since %s.",
                            is_downgrade ? "downgrade" : "upgrade", or_else(libraries, "none"),
                            or_else(pending->version, "another version"), since);
}

static const char *pending_advise(Arena *arena, const Pending *pending) {
        if (pending->blocker)
                return pending->blocker;
        if (pending->too_young)
                return arena_printf(arena, "MinAge= holds it back until %s.",
                                    timestamp_format(arena, pending->ripe_at));
        if (pending->no_way_back)
                return arena_printf(arena, "It could not be rolled back: %s.", pending->no_way_back);
        return NULL;
}

static void add_pending(Arena *arena, const Pending *pending, Diagnosis *d) {
        if (!pending->current || !pending_waits(pending))
                return;

        const char *message = pending_describe(arena, pending, d->versions.libraries);
        Finding *finding = finding_add(arena, d, FINDING_UPGRADE_PENDING, "%s",
                                       SENTENCES(arena, message, pending_kernel_notice(pending)));
        finding->advice = ADVICE(pending_advise(arena, pending));
}

static void add_passed_through(Arena *arena, const Gpu *gpu, Diagnosis *d) {
        Finding *finding = finding_add(arena, d, FINDING_FOREIGN_DRIVER_BOUND,
                                       "GPU %s is bound to %s for a virtual machine, and is left alone.", gpu->address,
                                       gpu->driver);
        finding->severity = SEVERITY_INFO;
}

static void add_vgpu_host(Arena *arena, const DriverFacts *driver, Diagnosis *d) {
        if (!driver->kubernetes) {
                finding_add(arena, d, FINDING_VGPU_HOST,
                            "This is a vGPU host driver: it has no nvidia-uvm, and serves virtual machines, not "
                            "containers.");
                return;
        }

        Finding *finding = finding_add(arena, d, FINDING_VGPU_HOST,
                                       "This is a vGPU host driver on a Kubernetes node. It has no nvidia-uvm, so pods "
                                       "cannot use it, and no repair changes that.");
        finding->advice =
                ADVICE("Either run virtual machines (the GPU Operator's sandboxWorkloads.enabled=true, and the node "
                       "label nvidia.com/gpu.workload.config=vm-vgpu), or install the data-centre driver to share "
                       "GPUs among pods.");
}

static void add_platform(Arena *arena, const DriverFacts *driver, Diagnosis *d) {
        if (driver->platform == PLATFORM_WSL)
                finding_add(arena, d, FINDING_NOT_OUR_MODULE,
                            "Under WSL the driver is Windows's, so it is left alone.");
        else if (driver->platform == PLATFORM_CONTAINER && driver->loaded)
                finding_add(arena, d, FINDING_NOT_OUR_MODULE,
                            "This is a container: the module is its host's, so it is left alone.");
}

static void add_confidential(Arena *arena, const DriverFacts *driver, Diagnosis *d) {
        Finding *finding = finding_add(arena, d, FINDING_CONFIDENTIAL_COMPUTING,
                                       "In confidential-computing mode a GPU starts only once for each reset, so a new "
                                       "driver takes a reboot.");

        if (driver->loaded && !driver->persistenced_runs)
                finding->advice = ADVICE("nvidia-smi is not run until nvidia-persistenced is.");
}

void findings_add_circumstances(Arena *arena, const DriverFacts *driver, Diagnosis *d) {
        /* Files come and go during a transaction, so nothing else is worth reporting. */
        if (driver->transaction.sign) {
                add_transaction(arena, &driver->transaction, d);
                return;
        }

        FOREACH(file, driver->unreadable)
                add_unreadable(arena, file, d);

        add_pending(arena, &driver->pending, d);

        add_platform(arena, driver, d);
        if (driver->confidential)
                add_confidential(arena, driver, d);

        if (driver->operator_root)
                finding_add(arena, d, FINDING_OPERATOR_DRIVER,
                            "The GPU Operator runs the driver in a container (%s), so it is left alone.",
                            driver->operator_root);

        FOREACH(gpu, driver->gpus)
                if (gpu_is_passed_through(gpu))
                        add_passed_through(arena, gpu, d);

        if (driver->vgpu)
                add_vgpu_host(arena, driver, d);
}
