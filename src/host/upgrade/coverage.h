#pragma once

/* Keeps each kernel's module across a change of the driver's packages, where DKMS builds it.
 *
 * A DKMS package takes its module out of every kernel when it goes. Its successor builds only for the running kernel,
 * or as a .deb also for the newest. An rpm that replaces one of the same version ends with no module at all, since the
 * old package's script runs last. So an install and a rollback both have DKMS install what is missing afterwards. */

#include "host/probe.h"
#include "host/upgrade/manager.h"

/* The kernels that get a module besides the running one and the next boot's. Only for those two is a failed build an
 * error: a host must not stay closed over a kernel that it will not start. */
typedef struct Coverage {
        Strings kernels;
        const char *bare_kernel; /* had no module before, so it may fail even if the next boot starts it */
} Coverage;

bool kernel_is_installed(const Probe *p, const char *release);
/* The installed kernels that have a module of that version, or with NULL, of any. */
Strings kernels_with_module(const Probe *p, const char *version);

/* For just before an install. */
Coverage coverage_of_host(Arena *arena);
/* Builds the installed driver's module for those kernels that lack it. One without headers is left out, with a
 * warning. The manager is the one that has just changed the packages. */
int coverage_restore(const PackageManager *manager, const Coverage *coverage, Error *error);
