#pragma once

/* apt and dnf, as the gate needs them. Nothing here takes a package lock but the install itself. */

#include "base/process.h"
#include "core/diagnose/packages.h"

typedef enum Run { RUN_SIMULATE, RUN_DOWNLOAD, RUN_INSTALL } Run;

typedef struct PackageManager {
        const char *name;
        /* The installed packages. Empty if this host does not have this package manager. */
        int (*list)(Arena *arena, Packages *ret, Error *error);
        /* Keeps its automatic tool off these packages. With none, it puts that tool's settings back as they were. */
        int (*gate)(Arena *arena, Packages gated, Error *error);
        /* What to ask for, so as to get what the automatic tool would have installed of these. */
        int (*choose)(Arena *arena, Packages gated, Strings *ret_requests, Error *error);
        int (*simulate)(Arena *arena, Packages installed, Strings requests, Changes *ret, Error *error);
        /* The command line for a download or the install. */
        Strings (*command)(Arena *arena, Run run, Strings requests);
        /* Both may be NULL. They list the automatically installed packages, and restore that mark after the install. */
        Strings (*automatic)(Arena *arena);
        void (*mark_automatic)(Arena *arena, Strings names);
} PackageManager;

extern const PackageManager apt_manager, dnf_manager;

#define PACKAGE_QUERY_TIMEOUT (10 * USEC_PER_MINUTE)

/* The lines of a package manager's output that say what went wrong, joined into one. */
const char *package_complaint(Arena *arena, const char *output);
/* Runs a program by name, and gives the lines of its output. If it exits with an error, this returns -EPROTO, still
 * gives the lines, and puts the program's complaint into the error. */
int package_query(Arena *arena, Strings words, usec_t timeout, Strings *ret_lines, Error *error);

/* Parsers for the tools' output, exported for the tests. */
Changes apt_simulation_parse(Arena *arena, Strings lines);
Changes dnf_table_parse(Arena *arena, Packages installed, Strings lines);
