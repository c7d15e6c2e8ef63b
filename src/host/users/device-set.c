#include <stdio.h>
#include <sys/sysmacros.h>

#include "host/driver/pci.h"
#include "host/users/device-set.h"

/* A mediated device or a virtual function is opened by its IOMMU group, or from Linux 6.6 on by a node of its own. */
static void find_vfio_devices(const Root *root, const Gpu *gpu, DeviceSet *set) {
        static const char *const shares[] = { "mdev_supported_types/*/devices/*", "virtfn*",
                                              "virtfn*/mdev_supported_types/*/devices/*" };
        Strings nodes = {};
        dev_t device;

        FOREACH_ELEMENT(share, shares) {
                Strings paths = root_glob(root, arena_printf(root->arena, PCI_DEVICES "/%s/%s", gpu->address, *share));

                FOREACH(path, paths) {
                        Strings own = root_glob(root, arena_printf(root->arena, "%s/vfio-dev/*", *path));
                        const char *group;

                        if (root_readlink(root, arena_printf(root->arena, "%s/iommu_group", *path), &group) >= 0)
                                APPEND(root->arena, nodes, path_basename(group));
                        FOREACH(node, own)
                                APPEND(root->arena, nodes,
                                       arena_printf(root->arena, "devices/%s", path_basename(*node)));
                }
        }

        FOREACH(node, nodes)
                if (root_device(root, arena_printf(root->arena, "/dev/vfio/%s", *node), &device) >= 0)
                        APPEND(root->arena, set->vfio, device);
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
        FOREACH(gpu, driver->gpus)
                if (streq(gpu->driver, "nvidia")) {
                        find_vfio_devices(root, gpu, set);
                        find_drm_devices(root, gpu, set);
                }
        return r;
}

DeviceKind device_set_lookup(const DeviceSet *set, dev_t device) {
        char number[32];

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
