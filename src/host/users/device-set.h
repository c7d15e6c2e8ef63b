#pragma once

/* The device numbers through which a process can hold the driver. */

#include "host/driver/kernel.h"

typedef enum DeviceKind { DEVICE_OTHER, DEVICE_NVIDIA, DEVICE_DRM, DEVICE_VFIO } DeviceKind;

typedef struct DeviceSet {
        Majors majors;
        Strings drm;      /* "226:0": the major is shared with other vendors */
        LIST(dev_t) vfio; /* through which a virtual machine has a vGPU */
} DeviceSet;

/* Fails if /proc/devices cannot be read. The set then has all that is known without it. */
int device_set_read(const Root *root, const DriverFacts *driver, DeviceSet *set);
DeviceKind device_set_lookup(const DeviceSet *set, dev_t device);
