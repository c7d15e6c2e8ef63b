#include "core/diagnose/findings.h"

#define REINSTALL "Reinstall the driver's packages (apt reinstall, dnf reinstall), all at one version."

typedef struct Writer {
        Arena *arena;
        const DriverFacts *driver;
        Diagnosis *d;
} Writer;

static _printf_(5, 6) void add(const Writer *w, const char *code, Severity severity, const char *advice,
                               const char *format, ...) {
        va_list arguments;

        va_start(arguments, format);
        const char *message = arena_vprintf(w->arena, format, arguments);
        va_end(arguments);

        APPEND(w->arena, w->d->findings, { code, severity, message, advice });
}

bool gpu_is_taken(const Gpu *gpu) {
        return gpu->driver && !streq(gpu->driver, "nvidia") && !gpu_is_passed_through(gpu);
}

bool fabric_manager_differs(const DriverFacts *driver) {
        const char *libraries = driver_library_version(driver);

        return driver->fabric_manager && libraries && !streq(driver->fabric_manager, libraries);
}

bool initramfs_is_stale(const DriverFacts *driver) {
        /* Rebuilding helps only if the right module is there to be put in. */
        return driver->initramfs_version && streq(driver->next.version, driver_library_version(driver)) &&
               !streq(driver->initramfs_version, driver->next.version);
}

/* A fault of the module on disk hurts now only if that module is needed now. */
static Severity severity_on_disk(const Writer *w) {
        return streq(w->driver->loaded, w->d->versions.libraries) ? SEVERITY_WARNING : SEVERITY_ERROR;
}

static const char *remedy_advice(const Writer *w) {
        switch (w->d->remedy) {
        case REMEDY_RELOAD:
                return "A reload of the module fixes it, with no reboot: lockstepctl repair --wait";
        case REMEDY_LOAD:
                return "Load it: lockstepctl repair --wait";
        case REMEDY_REBOOT:
                return arena_printf(w->arena,
                                    "A reload will not help, but kernel %s has the right module. To reboot: "
                                    "lockstepctl repair --reboot",
                                    w->driver->next.release);
        case REMEDY_NONE:
                return "Nothing is needed while every GPU is passed through.";
        default:
                return "Neither a reload nor a reboot will help until the other findings of lockstepctl check are "
                       "fixed.";
        }
}

static const char *build_advice(const Writer *w, const Module *module) {
        if (module->hidden_path)
                return arena_printf(w->arena, "Remove %s, then run: depmod %s", or_else(module->owner, module->path),
                                    module->release);
        if (module->build_log)
                return arena_printf(w->arena, "Read %s, fix the cause, then run: dkms autoinstall -k %s",
                                    module->build_log, module->release);
        return arena_printf(w->arena,
                            "Install the driver's module package for kernel %s, or that kernel's headers and then run: "
                            "dkms autoinstall -k %s (akmods --kernels %s where akmods builds it)",
                            module->release, module->release, module->release);
}

static const char *module_describe(const Writer *w, const Module *module) {
        const char *text = "no nvidia module";

        if (module->path)
                text = arena_printf(w->arena, "module %s in %s", module->version, module->path);
        if (module->owner)
                text = arena_printf(w->arena, "%s, from %s", text, module->owner);
        if (module->hidden_path)
                text = arena_printf(w->arena, "%s, which shadows the right one in %s (%s)", text, module->hidden_path,
                                    or_else(module->hidden_owner, "no package"));
        if (module->build_log)
                text = arena_printf(w->arena, "%s (a failed build left %s)", text, module->build_log);
        return text;
}

static void add_loaded(const Writer *w) {
        const DriverFacts *driver = w->driver;
        const char *libraries = w->d->versions.libraries;

        if (!driver->loaded && driver->blacklist)
                add(w, "module-not-loaded", SEVERITY_ERROR,
                    "Remove that rule if the driver is wanted, then run: lockstepctl repair --wait",
                    "The nvidia module is not loaded, and %s keeps it out.", driver->blacklist);
        else if (!driver->loaded)
                add(w, "module-not-loaded", SEVERITY_ERROR, remedy_advice(w),
                    "An NVIDIA driver is installed, but the nvidia module is not loaded.");
        else if (libraries && !streq(driver->loaded, libraries))
                add(w, "library-module-mismatch", w->d->remedy == REMEDY_NONE ? SEVERITY_INFO : SEVERITY_ERROR,
                    remedy_advice(w),
                    "The loaded module is %s but the libraries are %s (%s), so new GPU processes fail.%s%s",
                    driver->loaded, libraries, driver->libraries.items[0].path, driver->upgrade.summary ? " " : "",
                    or_else(driver->upgrade.summary, ""));
}

static void add_libraries(const Writer *w) {
        const Library *first = w->driver->libraries.items;

        if (!first) {
                add(w, "libraries-missing", SEVERITY_ERROR, "Install the driver's libraries, then run: ldconfig",
                    "There is an nvidia module, but the dynamic linker finds neither libnvidia-ml.so.1 nor "
                    "libcuda.so.1.");
                return;
        }

        FOREACH(library, w->driver->libraries)
                if (!library->version)
                        add(w, "libraries-missing", SEVERITY_ERROR, REINSTALL, "The link %s leads to no file.",
                            library->path);
                else if (first->version && !streq(library->version, first->version))
                        add(w, "libraries-mixed", SEVERITY_ERROR,
                            "Remove or upgrade whichever is left over from another install, then run: ldconfig",
                            "The dynamic linker picks libraries of two versions: %s and %s.", first->path,
                            library->path);
}

static void add_loadability(const Writer *w, const Module *module, Severity severity) {
        if (module->missing_firmware.n > 0)
                add(w, "firmware-missing", severity,
                    arena_printf(w->arena, "Install the driver's firmware package at version %s.", module->version),
                    "%s needs firmware that is not under /lib/firmware: %s.", module->path,
                    strings_join(w->arena, module->missing_firmware, ", "));

        if (module->path && module->signature_passes == ANSWER_NO)
                add(w, "module-unsigned", severity,
                    "Sign the module with an enrolled key, or enrol its key and reboot: mokutil --import KEY "
                    "(DKMS keeps its key in /var/lib/dkms/mok.pub)",
                    "The kernel will refuse %s: %s.", module->path, module->signature_detail);
}

static void add_modules(const Writer *w) {
        const Module *disk = &w->driver->disk, *next = &w->driver->next;
        const char *libraries = w->d->versions.libraries;
        const char *advice = w->d->remedy == REMEDY_REBOOT ? remedy_advice(w) : build_advice(w, disk);

        if (!disk->path)
                add(w, "module-missing", severity_on_disk(w), advice, "The running kernel %s has %s.", disk->release,
                    module_describe(w, disk));
        else if (libraries && !streq(disk->version, libraries))
                add(w, "disk-module-mismatch", severity_on_disk(w), advice,
                    "The libraries are %s, but the running kernel would load %s.", libraries, module_describe(w, disk));
        else
                add_loadability(w, disk, severity_on_disk(w));

        if (!libraries || !next->release || streq(next->release, disk->release))
                return;
        if (streq(next->version, libraries))
                add_loadability(w, next, SEVERITY_WARNING);
        else
                add(w, "next-kernel-lacks-module", SEVERITY_WARNING, build_advice(w, next),
                    "The libraries are %s, but the next boot starts kernel %s, which has %s.", libraries, next->release,
                    module_describe(w, next));
}

static void add_derived(const Writer *w) {
        const DriverFacts *driver = w->driver;
        const char *refresh = "Regenerate it: lockstepctl repair --wait";

        FOREACH(node, driver->device_nodes)
                add(w, "device-nodes-stale", SEVERITY_ERROR, refresh, "%s %s.", node->path, node->detail);

        FOREACH(spec, driver->cdi_specs)
                add(w, "cdi-stale", spec->foreign ? SEVERITY_WARNING : SEVERITY_ERROR,
                    spec->foreign ? "Restart the program that wrote it, or remove the file if that is gone." : refresh,
                    "The CDI spec %s %s, so containers that use it cannot start.", spec->path, spec->detail);

        if (initramfs_is_stale(driver))
                add(w, "initramfs-stale", SEVERITY_WARNING, refresh,
                    "The next boot would load module %s from %s, not %s.", driver->initramfs_version, driver->initramfs,
                    driver->next.version);
}

void findings_add_faults(Arena *arena, const DriverFacts *driver, Diagnosis *d) {
        const Writer *w = &(Writer){ arena, driver, d };

        add_loaded(w);
        if (d->remedy == REMEDY_NONE && !streq(driver->loaded, d->versions.libraries))
                return;

        if (driver->unfinished_packages.n > 0)
                add(w, "packages-unfinished", severity_on_disk(w),
                    arena_printf(arena, "Finish it: %s", driver->unfinished_fix),
                    "A package run was cut off, and left unfinished: %s.",
                    strings_join(arena, driver->unfinished_packages, ", "));

        FOREACH(gpu, driver->gpus)
                if (gpu_is_taken(gpu))
                        add(w, "foreign-driver-bound", SEVERITY_ERROR,
                            arena_printf(arena,
                                         "Put \"blacklist %s\" in /etc/modprobe.d, rebuild the initramfs and reboot.",
                                         gpu->driver),
                            "GPU %s is bound to %s, so the nvidia module cannot have it.", gpu->address, gpu->driver);

        add_libraries(w);
        add_modules(w);

        if (fabric_manager_differs(driver))
                add(w, "fabric-manager-mismatch", driver->has_switch ? SEVERITY_ERROR : SEVERITY_INFO,
                    arena_printf(arena, "Install Fabric Manager %s.", d->versions.libraries),
                    "Fabric Manager is %s but the driver is %s%s.", driver->fabric_manager, d->versions.libraries,
                    driver->has_switch ? ", so CUDA fails with error 802" :
                                         "; with no NVSwitch here, nothing needs it");

        add_derived(w);

        if (driver->smi.failure && d->remedy != REMEDY_NONE)
                add(w, "smi-failed", SEVERITY_ERROR,
                    d->findings.n > 0 && d->findings.items[0].severity == SEVERITY_ERROR ?
                            "" :
                            "Look for the cause in the kernel's log: journalctl -k -g 'NVRM|Xid'",
                    "%s is there, and %s.", driver->smi.path, driver->smi.failure);
}

static void add_pending(const Writer *w) {
        const Pending *pending = &w->driver->pending;
        const char *since = timestamp_format(w->arena, pending->since);
        const char *advice = or_else(pending->objection, "lockstepctl status says what it waits for.");

        if (pending->changes.n == 0)
                add(w, "upgrade-pending", SEVERITY_INFO, advice,
                    "Since %s, it cannot be told whether an upgrade of the driver waits.", since);
        else if (streq(pending->version, w->d->versions.libraries))
                add(w, "upgrade-pending", SEVERITY_INFO, advice,
                    "Packages that move with driver %s have waited since %s: %s and %zu more.", pending->version, since,
                    pending->changes.items[0].name, pending->changes.n - 1);
        else
                add(w, "upgrade-pending", SEVERITY_INFO, advice,
                    "The upgrade of the driver from %s to %s has waited since %s.",
                    or_else(w->d->versions.libraries, "none"), or_else(pending->version, "another version"), since);
}

void findings_add_circumstances(Arena *arena, const DriverFacts *driver, Diagnosis *d) {
        const Writer *w = &(Writer){ arena, driver, d };

        /* Halfway through a run, files come and go. That is no news. */
        if (driver->transaction.sign) {
                add(w, "packages-unfinished", SEVERITY_WARNING, "Nothing is judged until it has ended.",
                    "Packages are being changed: %s.", driver->transaction.sign);
                return;
        }

        FOREACH(file, driver->unreadable)
                add(w, "unreadable", file->essential ? SEVERITY_ERROR : SEVERITY_INFO,
                    streq(file->cause, strerror(EACCES)) ? "Run it as root to check this too." :
                    file->essential && !startswith(file->path, "/sys/") ?
                                                           "Fix the file, or reinstall what it belongs to." :
                                                           "",
                    "Cannot read %s: %s.", file->path, file->cause);

        if (driver->pending.current && pending_waits(&driver->pending))
                add_pending(w);

        if (driver->operator_root)
                add(w, "operator-driver", SEVERITY_INFO, "",
                    "The GPU Operator runs the driver in a container (%s), so it is left alone.",
                    driver->operator_root);

        FOREACH(gpu, driver->gpus)
                if (gpu_is_passed_through(gpu))
                        add(w, "foreign-driver-bound", SEVERITY_INFO, "",
                            "GPU %s is bound to %s for a virtual machine, and is left alone.", gpu->address,
                            gpu->driver);

        if (driver->vgpu && driver->kubernetes)
                add(w, "vgpu-host", SEVERITY_INFO,
                    "Either run virtual machines (the GPU Operator's sandboxWorkloads.enabled=true, and the node label "
                    "nvidia.com/gpu.workload.config=vm-vgpu), or install the data-centre driver to share GPUs among "
                    "pods.",
                    "This is a vGPU host driver on a Kubernetes node. It has no nvidia-uvm, so pods cannot use it, and "
                    "no repair changes that.");
        else if (driver->vgpu)
                add(w, "vgpu-host", SEVERITY_INFO, "",
                    "This is a vGPU host driver: it has no nvidia-uvm, and serves virtual machines, not containers.");
}
