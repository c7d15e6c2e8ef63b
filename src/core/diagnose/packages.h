#pragma once

/* Which packages move with the driver, and whether a transaction on them is safe. */

#include "core/diagnose/driver.h"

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
const Package *package_find(Packages packages, const char *name);

/* Those that automatic upgrades have to leave alone. With precompiled modules, that includes what would bring in a new
 * kernel, which would have none. */
Packages packages_gated(Arena *arena, Packages installed);
/* A pattern for the package under any number, so that it holds through a jump to another branch and a rename that
 * drops the branch. It is a regular expression for unattended-upgrades, or else a glob for dnf. */
const char *package_pattern(Arena *arena, const char *name, bool regex);

/* From the pending changes, fills in their version, their remedy and any objection. */
void upgrade_judge(Arena *arena, const Installation *host, Pending *pending);
