#pragma once

#include "base/process.h"
#include "base/root.h"
#include "core/upgrade/packages.h"

#define DNF_AUTOMATIC_FILE "/etc/dnf/automatic.conf"

/* What the automatic tool has to leave alone. */
typedef struct Deferral {
        Packages gated;
        Strings tied;  /* other packages that cannot move without those */
        Packages kept; /* all packages of the running kernel, the next boot's and those that the way back needs */
} Deferral;

typedef struct PackageManager {
        const char *name;
        bool (*is_present)(const Root *root);
        /* All installed packages, in whatever state, and each version of a name on its own. */
        int (*list)(Arena *arena, Packages *ret, Error *error);

        /* Why this host can have no gate, or NULL. It may be left out. */
        const char *(*refusal)(const Root *root);

        /* The rest is NULL for a package manager that can have no gate. */

        /* With no gated packages, it puts the automatic tool's settings back as they were. */
        int (*gate)(Arena *arena, const Deferral *deferral, Error *error);
        /* A pattern for the folders that hold nothing but downloaded packages. */
        const char *downloads;
} PackageManager;

extern const PackageManager apt_manager, dnf_manager, zypper_manager;
/* If several list the driver's packages, the first one manages them. */
extern const PackageManager *const package_managers[3];

/* NULL if none has that name. */
const PackageManager *manager_find(const char *name);

/* The lines of a package manager's output that say what went wrong, joined into one. */
const char *package_complaint(Arena *arena, const char *output);
/* Runs a program by name, and gives the lines of its output. If it fails, the error has its complaint. */
int package_query(Arena *arena, const char *const *argv, usec_t timeout, Strings *ret_lines, Error *error);

bool dnf_is_version_5(const Root *root);
/* Globs for the packages that are deferred on dnf. */
Strings dnf_deferred(Arena *arena, const Deferral *deferral);
/* dnf-automatic's files that exist, in the order in which dnf 5 reads them. */
Strings dnf_automatic_files(const Root *root);
/* The administrator's last value of that key in any of them, or NULL. */
const char *dnf_automatic_setting(const Root *root, const char *section, const char *key);

/* Exported for the tests. */

const char *dnf_automatic_with_gate(Arena *arena, const char *text, Strings globs);
/* The text exactly as it was before the block was added. */
const char *dnf_automatic_without_gate(Arena *arena, const char *text);
