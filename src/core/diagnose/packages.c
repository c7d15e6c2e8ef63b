#include "core/diagnose/packages.h"

/* These can match PACKAGE_DRIVER_NAMES, but are released apart from the driver. */
#define LOOKALIKES                                                                                          \
        "*nvidia-container* nvidia-docker* nvidia-cuda-* firmware-nvidia-graphics cuda-compat-* "           \
        "linux-image-* linux-headers-* linux-tools-* linux-nvidia* linux-modules-[0-9]* "                   \
        "linux-modules-extra-* libnvidia-egl-* nvidia-settings nvidia-prime nvidia-detect nvidia-profiler " \
        "nvidia-gpu-firmware *nvidia-ml-dev nvidia-opencl-dev nvidia-visual-profiler *-repo-* "             \
        "*nvidia-fs *nvidia-fs-* nvidia-gds* nvidia-peer-memory* kernel-firmware-nvidia"

/* Names with a kernel's release in them, such as linux-image-6.8.0-9-generic. */
#define PER_KERNEL "*-[0-9].[0-9]*.[0-9]*-[0-9]* *-[0-9].[0-9]*.[0-9]*+*"

bool package_moves_with_driver(const char *name) {
        if (matches(name, LOOKALIKES))
                return false;
        return matches(name, PACKAGE_DRIVER_NAMES);
}

const char *package_driver_version(Arena *arena, const char *version) {
        if (!version)
                return NULL;

        const char *epoch_end = strchr(version, ':');
        const char *upstream = epoch_end ? epoch_end + 1 : version;
        const char *numbers = arena_strndup(arena, upstream, strspn(upstream, "0123456789."));

        return version_is_valid(numbers) ? numbers : NULL;
}

bool package_is_multiversion(const char *name) {
        if (endswith(name, "-kmp-meta"))
                return false;
        return matches(name, "*nvidia*-kmp-* kernel-firmware-nvidia-gsp*");
}

bool package_is_per_kernel(const char *name) {
        return matches(name, PER_KERNEL);
}
