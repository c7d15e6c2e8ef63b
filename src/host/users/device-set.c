#include <stdio.h>
#include <sys/sysmacros.h>

#include "host/driver/pci.h"
#include "host/users/device-set.h"

static void add_vfio_node(const Root *root, const char *name, DeviceSet *set) {
        dev_t device;

        if (root_device(root, arena_printf(root->arena, "/dev/vfio/%s", name), &device) >= 0)
                APPEND(root->arena, set->vfio, device);
}

/* A mediated device or a virtual function is opened by its IOMMU group, or from Linux 6.6 on by a node of its own. */
static void add_vfio_nodes(const Root *root, const char *folder, DeviceSet *set) {
        Strings own_nodes = root_glob(root, arena_printf(root->arena, "%s/vfio-dev/*", folder));
        const char *group;

        if (root_readlink(root, arena_printf(root->arena, "%s/iommu_group", folder), &group) >= 0)
                add_vfio_node(root, path_basename(group), set);

        FOREACH(node, own_nodes)
                add_vfio_node(root, arena_printf(root->arena, "devices/%s", path_basename(*node)), set);
}

static void find_vfio_devices(const Root *root, const Gpu *gpu, DeviceSet *set) {
        static const char *const patterns[] = {
                "mdev_supported_types/*/devices/*",
                "virtfn*",
                "virtfn*/mdev_supported_types/*/devices/*",
        };

        FOREACH_ELEMENT(pattern, patterns) {
                Strings folders =
                        root_glob(root, arena_printf(root->arena, PCI_DEVICES "/%s/%s", gpu->address, *pattern));

                FOREACH(folder, folders)
                        add_vfio_nodes(root, *folder, set);
        }
}

static void find_drm_devices(const Root *root, const Gpu *gpu, DeviceSet *set) {
        Strings paths = root_glob(root, arena_printf(root->arena, PCI_DEVICES "/%s/drm/*/dev", gpu->address));
        const char *number;

        FOREACH(path, paths)
                if (root_read_line(root, *path, &number) >= 0)
                        APPEND(root->arena, set->drm, number);
}

int device_set_read(const Root *root, const DriverFacts *driver, DeviceSet *set) {
        int r = kernel_majors(root, &set->majors);

        APPEND(root->arena, set->majors, { "nvidia", NVIDIA_MAJOR });
        FOREACH(gpu, driver->gpus) {
                if (!streq(gpu->driver, "nvidia"))
                        continue;

                find_vfio_devices(root, gpu, set);
                find_drm_devices(root, gpu, set);
        }
        return r;
}

DeviceKind device_set_lookup(const DeviceSet *set, dev_t device) {
        char number[sizeof "4294967295:4294967295"];

        FOREACH(major, set->majors)
                if (major(device) == major->number)
                        return DEVICE_NVIDIA;
        FOREACH(other, set->vfio)
                if (device == *other)
                        return DEVICE_VFIO;
        if (set->drm.n == 0)
                return DEVICE_OTHER;

        snprintf(number, sizeof number, "%u:%u", major(device), minor(device));
        return strings_contain(set->drm, number) ? DEVICE_DRM : DEVICE_OTHER;
}
