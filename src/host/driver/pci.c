#include "host/driver/pci.h"

static const char *device_path(const Probe *p, const char *address, const char *file) {
        return arena_printf(p->arena, PCI_DEVICES "/%s/%s", address, file);
}

/* A GPU that fell off the bus answers every read with ones. */
static bool is_dead(const Probe *p, const char *address) {
        const char *path = device_path(p, address, "config");
        uint16_t vendor = 0;

        _cleanup_(closep) int fd = root_open(p->root, path);
        return fd >= 0 && read(fd, &vendor, sizeof vendor) == sizeof vendor && vendor == UINT16_MAX;
}

static bool is_excluded(const Probe *p, const char *address) {
        const char *path = arena_printf(p->arena, "/proc/driver/nvidia/gpus/%s/information", address);
        Strings lines = {};

        /* The second is the wording of older drivers. */
        root_grep(p->root, path, "GPU?Excluded:*Yes Blacklisted:*Yes", &lines);
        return lines.n > 0;
}

void probe_pci(const Probe *p) {
        const Root quiet = root_unrecorded(p->root, p->arena);
        Strings addresses = {};

        /* A report gets the folder, but only NVIDIA's devices in it. */
        root_exists(p->root, PCI_DEVICES);
        probe_check(p, root_list(&quiet, PCI_DEVICES, "*", &addresses), PCI_DEVICES, NEED_ESSENTIAL);

        FOREACH(address, addresses) {
                const char *path = device_path(p, *address, "vendor"), *vendor = NULL, *driver = NULL;

                if (!probe_check(p, root_read_line(&quiet, path, &vendor), path, NEED_ESSENTIAL) ||
                    !streq(vendor, "0x10de"))
                        continue;
                root_keep_text(p->root, path, "0x10de\n");

                /* A virtual function is a share of a GPU that is listed too. */
                if (root_exists(p->root, device_path(p, *address, "physfn")))
                        continue;

                const char *class = probe_line(p, device_path(p, *address, "class"), NEED_ESSENTIAL);
                p->facts->has_switch |= matches(class, "0x0680*");
                if (!matches(class, "0x03*"))
                        continue;

                root_readlink(p->root, device_path(p, *address, "driver"), &driver);
                APPEND(p->arena, p->facts->gpus,
                       { *address, driver ? path_basename(driver) : NULL, is_dead(p, *address),
                         is_excluded(p, *address) });
        }
}

void pci_partitions(const Probe *p, Usage *usage) {
        Strings instances = root_glob(p->root, "/proc/driver/nvidia/capabilities/gpu*/mig/gi*");

        FOREACH(path, instances)
                APPEND(p->arena, usage->partitions,
                       { PARTITION_MIG, arena_printf(p->arena, "the MIG instance %s",
                                                     startswith(*path, "/proc/driver/nvidia/capabilities/")) });

        FOREACH(gpu, p->facts->gpus) {
                if (!streq(gpu->driver, "nvidia"))
                        continue;

                if (matches(probe_line(p, device_path(p, gpu->address, "sriov_numvfs"), NEED_ESSENTIAL), "[1-9]*"))
                        APPEND(p->arena, usage->partitions,
                               { PARTITION_VIRTUAL_FUNCTIONS,
                                 arena_printf(p->arena, "the virtual functions of GPU %s", gpu->address) });

                Strings mediated = root_glob(p->root, device_path(p, gpu->address, "mdev_supported_types/*/devices/*"));
                FOREACH(path, mediated)
                        APPEND(p->arena, usage->partitions,
                               { PARTITION_MEDIATED,
                                 arena_printf(p->arena, "the mediated device %s", path_basename(*path)) });
        }
}
