#pragma once

/* Which packages move with the driver, and whether a transaction on them is safe (upgrade.c). */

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

/* A kernel that is installed now. */
typedef struct Kernel {
        const char *release;
        const char *module_package; /* that lists its nvidia module, if any does */
        bool has_module, has_headers;
} Kernel;

/* The host that a transaction would change. */
typedef struct Installation {
        Packages packages;
        const char *version; /* of the libraries */
        Kernel running, next;
} Installation;

/* Whether a package is upgraded in step with the driver. Names mislead: many with "nvidia" in them are not. */
bool package_moves_with_driver(const char *name);
/* Whether the driver would be in two versions if this package stayed behind. Some packages always stay, such as
 * Ubuntu's firmware, and do no harm. */
bool package_is_essential(const char *name);
/* 550 for "libnvidia-compute-550", or 0 if its name has no branch. */
uint64_t package_branch(Arena *arena, const char *name);
/* The package's name in another branch, or without one for 0. A name that has no branch stays as it is. */
const char *package_rename(Arena *arena, const char *name, uint64_t branch);

/* The driver's version in a package's, or NULL. SUSE's module packages add their kernel's: 550.100_k6.4.0_150600.21. */
const char *package_driver_version(Arena *arena, const char *version);
/* Whether zypper may install a new version beside the old ones, as it does with SUSE's modules and their firmware. */
bool package_is_multiversion(const char *name);

bool package_is_rpm_kernel(const char *name);
/* Whether its name has a kernel's release in it, such as linux-modules-nvidia-550-6.8.0-9-generic. */
bool package_is_per_kernel(const char *name);
/* Whether it is that kernel, or its modules or headers. */
bool package_belongs_to_kernel(Arena *arena, const Package *package, const char *release);
/* What names a kernel in the name of a module package: "5.14.0-427.22.1" of "5.14.0-427.22.1.el9_4.x86_64". */
const char *release_stem(Arena *arena, const char *release);

const Package *package_find(Packages packages, const char *name);
/* Whether DKMS or akmods builds the module, as opposed to a package that has it precompiled. */
bool packages_build_modules(Packages packages);

/* The packages that automatic upgrades have to leave alone. With precompiled modules, these include the packages that
 * bring in a new kernel, because that kernel would have no module. */
Packages packages_gated(Arena *arena, Packages installed);
/* A pattern that matches the name with any numbers in it. It still matches after a jump to another branch, and after a
 * rename that drops the branch. It is a regular expression for unattended-upgrades, or else a glob for dnf. */
const char *package_pattern(Arena *arena, const char *name, bool regex);
/* A regular expression for this name alone. */
const char *package_exact_pattern(Arena *arena, const char *name);

/* Why the surveyed host can have no gate, and what happens there instead; or NULL. */
const char *gate_refusal(Arena *arena, const Pending *pending);

/* Judges the pending changes: fills in the version that they bring, whether they need a reboot, and any blocker. */
void upgrade_judge(Arena *arena, const Installation *host, Pending *pending);
