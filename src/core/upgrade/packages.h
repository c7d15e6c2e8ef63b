#pragma once

/* Which packages the gate holds back, and what an upgrade can tell of a package by its name and its version.
 *
 * The gate keeps unattended-upgrades and dnf-automatic from upgrading the "gated" packages, so that the service can
 * install them on a drained host. These are the driver's packages and, unless the host builds its own module, those
 * that bring new kernels. */

#include "core/diagnose/packages.h"

/* Whether DKMS or akmods builds the module from this package. */
bool package_builds_module(const char *name);
/* Whether it is the driver itself: the module's source, the firmware, libcuda or NVML. These say which version and
 * which origin the host follows. */
bool package_is_core(const char *name);
/* Whether the driver would be in two versions if this package stayed behind. Some packages always stay, such as
 * Ubuntu's firmware, and do no harm. */
bool package_is_essential(const char *name);
/* Sets `of_driver` for the packages that their names show to be the driver's, and for all that are built from the same
 * source as a core package. */
void packages_mark_driver(Arena *arena, Packages installed);
/* 550 for "libnvidia-compute-550", or 0 if its name has no branch. */
uint64_t package_branch(Arena *arena, const char *name);
/* The package's name in another branch, or without one for 0. A name that has no branch stays as it is. */
const char *package_rename(Arena *arena, const char *name, uint64_t branch);

bool package_is_rpm_kernel(const char *name);
/* Whether it is that kernel, or its modules or headers. */
bool package_belongs_to_kernel(Arena *arena, const Package *package, const char *release);
/* What names a kernel in the name of a module package: "5.14.0-427.22.1" of "5.14.0-427.22.1.el9_4.x86_64". */
const char *release_stem(Arena *arena, const char *release);

const Package *package_find(Packages packages, const char *name);
/* Whether DKMS or akmods builds the module, as opposed to a package that has it precompiled. */
bool packages_build_modules(Packages packages);
/* Whether a new kernel needs a package with its module. That holds beside DKMS too if a metapackage brings such
 * packages: Ubuntu's jump to another branch installs DKMS's package on those hosts, and no headers. */
bool packages_are_precompiled(Packages installed);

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
