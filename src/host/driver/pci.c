#include "host/driver/pci.h"

#define VENDOR_NVIDIA "0x10de"
#define CLASS_DISPLAY "0x03*"
/* "Other bridge", which is what an NVSwitch is. */
#define CLASS_SWITCH "0x0680*"
#define CAPABILITIES "/proc/driver/nvidia/capabilities/"

static const char *device_path(const Probe *p, const char *address, const char *file) {
        return arena_printf(p->arena, PCI_DEVICES "/%s/%s", address, file);
}

/* A GPU that fell off the bus answers every read with ones. */
static bool is_dead(const Probe *p, const char *address) {
        const char *path = device_path(p, address, "config");
        uint16_t vendor = 0;

        _cleanup_(closep) int fd = root_open(p->root, path);
        if (fd < 0)
                return false;
        if (read(fd, &vendor, sizeof vendor) != sizeof vendor)
                return false;

        return vendor == UINT16_MAX;
}

static bool is_excluded(const Probe *p, const char *address) {
        const char *path = arena_printf(p->arena, "/proc/driver/nvidia/gpus/%s/information", address);
        Strings lines = {};

        /* The second is the wording of older drivers. */
        root_grep(p->root, path, "GPU?Excluded:*Yes Blacklisted:*Yes", &lines);
        return lines.n > 0;
}

static void add_gpu(const Probe *p, const char *address) {
        Gpu gpu = { .address = address };
        const char *driver;

        if (root_readlink(p->root, device_path(p, address, "driver"), &driver) >= 0)
                gpu.driver = path_basename(driver);
        gpu.dead = is_dead(p, address);
        gpu.excluded = is_excluded(p, address);
        APPEND(p->arena, p->facts->gpus, gpu);
}

static void probe_device(const Probe *p, const char *address) {
        const Root unrecorded = root_unrecorded(p->root, p->arena);
        const char *path = device_path(p, address, "vendor");
        const char *vendor = NULL;

        int r = root_read_line(&unrecorded, path, &vendor);
        if (!probe_check(p, r, path, NEED_ESSENTIAL))
                return;
        if (!streq(vendor, VENDOR_NVIDIA))
                return;
        root_keep_text(p->root, path, VENDOR_NVIDIA "\n");

        /* A virtual function is a share of a GPU that is listed too. */
        if (root_exists(p->root, device_path(p, address, "physfn")))
                return;

        const char *class = probe_line(p, device_path(p, address, "class"), NEED_ESSENTIAL);
        if (matches(class, CLASS_SWITCH))
                p->facts->has_switch = true;
        else if (matches(class, CLASS_DISPLAY))
                add_gpu(p, address);
}

void probe_pci(const Probe *p) {
        const Root unrecorded = root_unrecorded(p->root, p->arena);
        Strings addresses = {};

        /* This puts the folder into a report. Of the devices in it, a report gets only NVIDIA's. */
        root_exists(p->root, PCI_DEVICES);

        int r = root_list(&unrecorded, PCI_DEVICES, "*", &addresses);
        if (!probe_check(p, r, PCI_DEVICES, NEED_ESSENTIAL))
                return;

        FOREACH(address, addresses)
                probe_device(p, *address);
}

static void add_gpu_partitions(const Probe *p, const Gpu *gpu, Usage *usage) {
        const char *n_functions = probe_line(p, device_path(p, gpu->address, "sriov_numvfs"), NEED_ESSENTIAL);
        if (matches(n_functions, "[1-9]*")) {
                const char *name = arena_printf(p->arena, "the virtual functions of GPU %s", gpu->address);

                APPEND(p->arena, usage->partitions, { PARTITION_VIRTUAL_FUNCTIONS, name });
        }

        Strings mediated = root_glob(p->root, device_path(p, gpu->address, "mdev_supported_types/*/devices/*"));
        FOREACH(path, mediated) {
                const char *name = arena_printf(p->arena, "the mediated device %s", path_basename(*path));

                APPEND(p->arena, usage->partitions, { PARTITION_MEDIATED, name });
        }
}

void pci_partitions(const Probe *p, Usage *usage) {
        Strings instances = root_glob(p->root, CAPABILITIES "gpu*/mig/gi*");

        FOREACH(path, instances) {
                const char *name = arena_printf(p->arena, "the MIG instance %s", startswith(*path, CAPABILITIES));

                APPEND(p->arena, usage->partitions, { PARTITION_MIG, name });
        }

        FOREACH(gpu, p->facts->gpus)
                if (streq(gpu->driver, "nvidia"))
                        add_gpu_partitions(p, gpu, usage);
}
