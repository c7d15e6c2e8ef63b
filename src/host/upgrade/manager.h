#pragma once

/* apt, dnf and zypper, as the gate needs them. Nothing here takes a package lock but the install itself. */

#include "base/process.h"
#include "core/upgrade/offers.h"

/* What the automatic tool has to leave alone. */
typedef struct Deferral {
        Packages gated;
        Strings tied;  /* other packages that cannot move without those */
        Packages kept; /* all packages of the running kernel, the next boot's and those that the way back needs */
} Deferral;

struct HelperRequest;

typedef struct PackageManager {
        const char *name;
        /* The installed packages. Empty if this host does not have this package manager. */
        int (*list)(Arena *arena, Packages *ret, Error *error);

        /* The rest is NULL for a package manager that can have no gate. */

        /* With no gated packages, it puts the automatic tool's settings back as they were. */
        int (*gate)(Arena *arena, const Deferral *deferral, Error *error);
        /* Adds what the helper has to know of the automatic tool. */
        int (*configure)(Arena *arena, struct HelperRequest *request, Error *error);
        /* A pattern for the folders that hold nothing but downloaded packages. */
        const char *downloads;
} PackageManager;

extern const PackageManager apt_manager, dnf_manager, zypper_manager;

#define PACKAGE_QUERY_TIMEOUT (10 * USEC_PER_MINUTE)

/* The lines of a package manager's output that say what went wrong, joined into one. */
const char *package_complaint(Arena *arena, const char *output);
/* Runs a program by name, and gives the lines of its output. If it exits with an error, this returns -EPROTO, still
 * gives the lines, and puts the program's complaint into the error. */
int package_query(Arena *arena, Strings words, usec_t timeout, Strings *ret_lines, Error *error);

/* All that rpm has installed, each version of a name on its own. */
int rpm_list(Arena *arena, Packages *ret, Error *error);

/* Globs for the packages that are deferred on dnf. */
Strings dnf_deferred(Arena *arena, const Deferral *deferral);
