#pragma once

/* Which packages are the driver's. */

#include "core/diagnose/driver.h"

/* Every package of the driver matches one of these, and so do some that are no part of it. */
#define PACKAGE_DRIVER_NAMES                                                         \
        "*nvidia* libcuda1* libcudadebugger1 libnvcuvid1 libnvoptix1 cuda-drivers* " \
        "cuda-cloud-opengpu nv-prefer-signed-open-driver libnvsdm* nvlink5*"

typedef struct Package {
        const char *name; /* with ":ARCH" for one of another architecture */
        const char *version;
        bool held;

        /* Only in a package manager's own listing. */
        const char *source; /* the source package that it was built from */
        bool of_driver;     /* see packages_mark_driver() */
} Package;

typedef LIST(Package) Packages;

/* Whether a package is upgraded in step with the driver. Names mislead: many with "nvidia" in them are not. */
bool package_moves_with_driver(const char *name);
/* The driver's version that a package's version begins with, or NULL. What follows is the distribution's, and may look
 * like one too, as in Ubuntu's 6.8.0-100.100. */
const char *package_driver_version(Arena *arena, const char *version);
/* Whether zypper may install a new version beside the old ones, as it does with SUSE's modules and their firmware. */
bool package_is_multiversion(const char *name);
/* Whether its name has a kernel's release in it, such as linux-modules-nvidia-550-6.8.0-9-generic. */
bool package_is_per_kernel(const char *name);
