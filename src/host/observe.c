#include "host/observe.h"
#include "host/boot.h"
#include "host/cdi.h"
#include "host/devices.h"
#include "host/initramfs.h"
#include "host/kernel.h"
#include "host/kubelet.h"
#include "host/libraries.h"
#include "host/module.h"
#include "host/package-log.h"
#include "host/packages.h"
#include "host/pci.h"
#include "host/smi.h"
#include "host/transaction.h"
#include "host/units.h"
#include "host/users.h"

DriverFacts observe_driver_files(const Root *root) {
        DriverFacts facts = {};
        const Probe *p = &(Probe){ root, root->arena, &facts };

        /* Before and after: a run that began or ended meanwhile has left these facts half old and half new. */
        probe_transaction(p);

        probe_loaded(p);
        probe_libraries(p);
        probe_operator(p);
        probe_pci(p);

        const char *release = kernel_release(p);
        if (release)
                probe_modules(p, release, boot_next_release(p));

        if (!facts.transaction.sign && (facts.loaded || facts.disk.path || facts.libraries.n > 0)) {
                probe_packages(p);
                probe_upgrade(p);
                probe_initramfs(p);
                probe_device_nodes(p);
                probe_cdi(p);
        }
        facts.kubernetes = facts.vgpu && kubelet_find(root).present == ANSWER_YES;

        probe_transaction(p);
        return facts;
}

DriverFacts observe_driver(const Root *root) {
        DriverFacts facts = observe_driver_files(root);

        probe_smi(&(Probe){ root, root->arena, &facts });
        return facts;
}

Usage observe_usage(const Root *root, Strings stop_units) {
        DriverFacts facts = {};
        const Probe *p = &(Probe){ root, root->arena, &facts };
        Usage usage = {};

        probe_loaded(p);
        probe_pci(p);
        pci_partitions(p, &usage);
        FOREACH(file, facts.unreadable)
                APPEND(root->arena, usage.unreadable, arena_printf(root->arena, "%s (%s)", file->path, file->cause));

        /* If these cannot be read, no version counts as incoming, which errs towards more users. */
        probe_libraries(p);

        users_scan(root, &facts, &usage);
        units_scan(root, stop_units, &usage);

        /* After the scan: a user that left during it would otherwise look like a reference without a process. */
        int r = kernel_modules(root, &usage);
        if (r < 0)
                APPEND(root->arena, usage.unreadable,
                       arena_printf(root->arena, "/sys/module/nvidia (%s)", describe_errno(r)));
        return usage;
}
