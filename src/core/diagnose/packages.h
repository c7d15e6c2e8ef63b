#pragma once

/* Which packages are the driver's. */

#include "core/diagnose/driver.h"

/* Every package of the driver matches one of these, and so do some that are no part of it. */
#define PACKAGE_DRIVER_NAMES                                                         \
        "*nvidia* libcuda1* libcudadebugger1 libnvcuvid1 libnvoptix1 cuda-drivers* " \
        "cuda-cloud-opengpu nv-prefer-signed-open-driver"

typedef struct Package {
        const char *name; /* with ":ARCH" for one of another architecture */
        const char *version;
        bool held;
} Package;

typedef LIST(Package) Packages;

/* Whether a package is upgraded in step with the driver. Names mislead: many with "nvidia" in them are not. */
bool package_moves_with_driver(const char *name);
/* Whether zypper may install a new version beside the old ones, as it does with SUSE's modules and their firmware. */
bool package_is_multiversion(const char *name);
/* Whether its name has a kernel's release in it, such as linux-modules-nvidia-550-6.8.0-9-generic. */
bool package_is_per_kernel(const char *name);
