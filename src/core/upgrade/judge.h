#pragma once

/* Whether a transaction that waits behind the gate is safe to install.
 *
 * The survey asks the package manager which changes the chosen version would take, and has them judged before it
 * downloads anything. They are not safe if they mix two versions of the driver, change the module's flavour, leave an
 * essential part at the old version, remove a package that is no part of the driver, or leave the next boot's kernel
 * without a module. The first such cause becomes the pending upgrade's blocker. A blocker rejects no version: the next
 * survey judges again. */

#include "core/upgrade/packages.h"

/* A kernel that is installed now. */
typedef struct Kernel {
        const char *release;
        const char *module_package; /* that lists its nvidia module, if any does */
        bool has_module, has_headers;
} Kernel;

/* A package with a precompiled module, as the package manager tells from its files and its requirements. */
typedef struct ModulePackage {
        const char *name, *version;
        Strings kernels; /* the releases that can load it */
} ModulePackage;

typedef LIST(ModulePackage) ModulePackages;

/* The host that a transaction would change. */
typedef struct Installation {
        Packages packages;
        const char *version; /* of the libraries */
        Kernel running, next;
        bool is_open;           /* the running kernel's module */
        ModulePackages modules; /* both the installed ones and those that the transaction brings */
} Installation;

/* Judges the pending changes: fills in the version that they bring, whether they need a reboot, and any blocker. */
void judge_transaction(Arena *arena, const Installation *host, Pending *pending);
