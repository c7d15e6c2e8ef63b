#include "core/diagnose/faults.h"
#include "core/diagnose/findings.h"

/* A fault of the module on disk hurts now only if that module is needed now. */
static Severity severity_on_disk(const DriverFacts *driver) {
        return driver_is_in_step(driver) ? SEVERITY_WARNING : SEVERITY_ERROR;
}

static const char *remedy_advice(Arena *arena, const DriverFacts *driver, Remedy remedy) {
        switch (remedy) {
        case REMEDY_RELOAD:
                return "A reload of the module fixes it, with no reboot: lockstepctl repair --wait";
        case REMEDY_LOAD:
                return "Load it: lockstepctl repair --wait";
        case REMEDY_REBOOT:
                return arena_printf(arena,
                                    "A reload will not help, but kernel %s has the right module. To reboot: "
                                    "lockstepctl repair --reboot",
                                    driver->next.release);
        case REMEDY_NONE:
                return "Nothing is needed while every GPU is passed through.";
        default:
                return "Neither a reload nor a reboot will help until the other findings of lockstepctl check are "
                       "fixed.";
        }
}

static const char *build_advice(Arena *arena, const Module *module) {
        if (module->hidden_path)
                return arena_printf(arena, "Remove %s, then run: depmod %s", or_else(module->owner, module->path),
                                    module->release);
        if (module->build_log)
                return arena_printf(arena, "Read %s, fix the cause, then run: dkms autoinstall -k %s",
                                    module->build_log, module->release);
        return arena_printf(arena,
                            "Install the driver's module package for kernel %s, or that kernel's headers and then run: "
                            "dkms autoinstall -k %s (akmods --kernels %s where akmods builds it)",
                            module->release, module->release, module->release);
}

static const char *module_describe(Arena *arena, const Module *module) {
        const char *text = "no nvidia module";

        if (module->path)
                text = arena_printf(arena, "module %s in %s", module->version, module->path);
        if (module->owner)
                text = arena_printf(arena, "%s, from %s", text, module->owner);
        if (module->hidden_path)
                text = arena_printf(arena, "%s, which shadows the right one in %s (%s)", text, module->hidden_path,
                                    or_else(module->hidden_owner, "no package"));
        if (module->build_log)
                text = arena_printf(arena, "%s (a failed build left %s)", text, module->build_log);
        return text;
}

static void add_not_loaded(Arena *arena, const DriverFacts *driver, Diagnosis *d) {
        Finding *finding;

        if (driver->blacklist) {
                finding = finding_add(arena, d, FINDING_MODULE_NOT_LOADED,
                                      "The nvidia module is not loaded, and %s keeps it out.", driver->blacklist);
                finding->advice = "Remove that rule if the driver is wanted, then run: lockstepctl repair --wait";
                return;
        }

        finding = finding_add(arena, d, FINDING_MODULE_NOT_LOADED,
                              "An NVIDIA driver is installed, but the nvidia module is not loaded.");
        finding->advice = remedy_advice(arena, driver, d->remedy);
}

static void add_mismatch(Arena *arena, const DriverFacts *driver, Diagnosis *d) {
        const char *cause = "";

        assert(driver->libraries.n > 0);

        if (driver->upgrade.summary)
                cause = arena_printf(arena, " %s", driver->upgrade.summary);

        Finding *finding =
                finding_add(arena, d, FINDING_LIBRARY_MODULE_MISMATCH,
                            "The loaded module is %s but the libraries are %s (%s), so new GPU processes fail.%s",
                            driver->loaded, d->versions.libraries, driver->libraries.items[0].path, cause);
        finding->advice = remedy_advice(arena, driver, d->remedy);
        if (d->remedy == REMEDY_NONE)
                finding->severity = SEVERITY_INFO;
}

static void add_unfinished_packages(Arena *arena, const DriverFacts *driver, Diagnosis *d) {
        if (driver->unfinished_packages.n == 0)
                return;

        Finding *finding = finding_add(arena, d, FINDING_PACKAGES_UNFINISHED,
                                       "A package run was cut off, and left unfinished: %s.",
                                       strings_join(arena, driver->unfinished_packages, ", "));
        finding->severity = severity_on_disk(driver);
        finding->advice = arena_printf(arena, "Finish it: %s", driver->unfinished_fix);
}

static void add_taken_gpus(Arena *arena, const DriverFacts *driver, Diagnosis *d) {
        FOREACH(gpu, driver->gpus) {
                if (!gpu_is_taken(gpu))
                        continue;

                Finding *finding = finding_add(arena, d, FINDING_FOREIGN_DRIVER_BOUND,
                                               "GPU %s is bound to %s, so the nvidia module cannot have it.",
                                               gpu->address, gpu->driver);
                finding->advice = arena_printf(
                        arena, "Put \"blacklist %s\" in /etc/modprobe.d, rebuild the initramfs and reboot.",
                        gpu->driver);
        }
}

static void add_libraries(Arena *arena, const DriverFacts *driver, Diagnosis *d) {
        const Library *first = driver->libraries.items;
        Finding *finding;

        if (!first) {
                finding = finding_add(arena, d, FINDING_LIBRARIES_MISSING,
                                      "There is an nvidia module, but the dynamic linker finds neither "
                                      "libnvidia-ml.so.1 nor libcuda.so.1.");
                finding->advice = "Install the driver's libraries, then run: ldconfig";
                return;
        }

        FOREACH(library, driver->libraries) {
                if (!library->version) {
                        finding = finding_add(arena, d, FINDING_LIBRARIES_MISSING, "The link %s leads to no file.",
                                              library->path);
                        finding->advice =
                                "Reinstall the driver's packages (apt reinstall, dnf reinstall), all at one version.";
                        continue;
                }

                if (first->version && !streq(library->version, first->version))
                        finding_add(arena, d, FINDING_LIBRARIES_MIXED,
                                    "The dynamic linker picks libraries of two versions: %s and %s.", first->path,
                                    library->path);
        }
}

/* What keeps a module of the right version from loading. */
static void add_loadability(Arena *arena, const Module *module, Severity severity, Diagnosis *d) {
        Finding *finding;

        if (module->missing_firmware.n > 0) {
                finding = finding_add(arena, d, FINDING_FIRMWARE_MISSING,
                                      "%s needs firmware that is not under /lib/firmware: %s.", module->path,
                                      strings_join(arena, module->missing_firmware, ", "));
                finding->severity = severity;
                finding->advice =
                        arena_printf(arena, "Install the driver's firmware package at version %s.", module->version);
        }

        if (module->path && module->signature_passes == ANSWER_NO) {
                finding = finding_add(arena, d, FINDING_MODULE_UNSIGNED, "The kernel will refuse %s: %s.", module->path,
                                      module->signature_detail);
                finding->severity = severity;
        }
}

static void add_running_kernel(Arena *arena, const DriverFacts *driver, Diagnosis *d) {
        const Module *disk = &driver->disk;
        const char *libraries = d->versions.libraries;
        Finding *finding;

        if (!disk->path) {
                finding = finding_add(arena, d, FINDING_MODULE_MISSING, "The running kernel %s has %s.", disk->release,
                                      module_describe(arena, disk));
        } else if (libraries && !streq(disk->version, libraries)) {
                finding = finding_add(arena, d, FINDING_DISK_MODULE_MISMATCH,
                                      "The libraries are %s, but the running kernel would load %s.", libraries,
                                      module_describe(arena, disk));
        } else {
                add_loadability(arena, disk, severity_on_disk(driver), d);
                return;
        }

        finding->severity = severity_on_disk(driver);
        if (d->remedy == REMEDY_REBOOT)
                finding->advice = remedy_advice(arena, driver, d->remedy);
        else
                finding->advice = build_advice(arena, disk);
}

static void add_next_kernel(Arena *arena, const DriverFacts *driver, Diagnosis *d) {
        const Module *next = &driver->next;
        const char *libraries = d->versions.libraries;
        bool kernel_changes = next->release && !streq(next->release, driver->disk.release);

        if (!libraries || !kernel_changes)
                return;

        if (streq(next->version, libraries)) {
                add_loadability(arena, next, SEVERITY_WARNING, d);
                return;
        }

        Finding *finding = finding_add(arena, d, FINDING_NEXT_KERNEL_LACKS_MODULE,
                                       "The libraries are %s, but the next boot starts kernel %s, which has %s.",
                                       libraries, next->release, module_describe(arena, next));
        finding->advice = build_advice(arena, next);
}

static void add_fabric_manager(Arena *arena, const DriverFacts *driver, Diagnosis *d) {
        const char *effect = ", so CUDA fails with error 802";
        Severity severity = SEVERITY_ERROR;

        if (!fabric_manager_differs(driver))
                return;

        if (!driver->has_switch) {
                effect = "; with no NVSwitch here, nothing needs it";
                severity = SEVERITY_INFO;
        }

        Finding *finding =
                finding_add(arena, d, FINDING_FABRIC_MANAGER_MISMATCH, "Fabric Manager is %s but the driver is %s%s.",
                            driver->fabric_manager, d->versions.libraries, effect);
        finding->severity = severity;
        finding->advice = arena_printf(arena, "Install Fabric Manager %s.", d->versions.libraries);
}

/* Files that were generated from another version of the driver. */
static void add_stale_files(Arena *arena, const DriverFacts *driver, Diagnosis *d) {
        FOREACH(node, driver->device_nodes)
                finding_add(arena, d, FINDING_DEVICE_NODES_STALE, "%s %s.", node->path, node->detail);

        FOREACH(spec, driver->cdi_specs) {
                Finding *finding = finding_add(arena, d, FINDING_CDI_STALE,
                                               "The CDI spec %s %s, so containers that use it cannot start.",
                                               spec->path, spec->detail);
                if (spec->foreign) {
                        finding->severity = SEVERITY_WARNING;
                        finding->advice = "Restart the program that wrote it, or remove the file if that is gone.";
                }
        }

        if (initramfs_is_stale(driver))
                finding_add(arena, d, FINDING_INITRAMFS_STALE, "The next boot would load module %s from %s, not %s.",
                            driver->initramfs_version, driver->initramfs, driver->next.version);
}

static void add_smi_failure(Arena *arena, const DriverFacts *driver, Diagnosis *d) {
        if (!driver->smi.failure || d->remedy == REMEDY_NONE)
                return;

        bool explained = diagnosis_starts_with_error(d);
        Finding *finding = finding_add(arena, d, FINDING_SMI_FAILED, "%s is there, and %s.", driver->smi.path,
                                       driver->smi.failure);
        if (!explained)
                finding->advice = "Look for the cause in the kernel's log: journalctl -k -g 'NVRM|Xid'";
}

void findings_add_faults(Arena *arena, const DriverFacts *driver, Diagnosis *d) {
        assert(streq(d->versions.libraries, driver_library_version(driver)));

        if (!driver->loaded)
                add_not_loaded(arena, driver, d);
        else if (driver_incoming_version(driver))
                add_mismatch(arena, driver, d);

        /* A mismatch needs no remedy only if every GPU is passed through, and then no other fault matters either. */
        if (d->remedy == REMEDY_NONE && !driver_is_in_step(driver))
                return;

        add_unfinished_packages(arena, driver, d);
        add_taken_gpus(arena, driver, d);
        add_libraries(arena, driver, d);
        add_running_kernel(arena, driver, d);
        add_next_kernel(arena, driver, d);
        add_fabric_manager(arena, driver, d);
        add_stale_files(arena, driver, d);
        add_smi_failure(arena, driver, d);
}
