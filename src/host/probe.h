#pragma once

/* What the probes of the driver share. Each probe fills in its share of the facts, and notes what it could not read. */

#include "base/error.h"
#include "base/root.h"
#include "core/diagnose/driver.h"

typedef struct Probe {
        const Root *root;
        Arena *arena;
        DriverFacts *facts;
} Probe;

typedef enum Need {
        NEED_OPTIONAL,     /* the verdict stands without it */
        NEED_IF_PERMITTED, /* optional if permission is denied; any other error leaves the verdict unknown */
        NEED_ESSENTIAL,
} Need;

/* Returns whether r is a success. Notes an error among the facts, unless the file is simply absent. */
bool probe_check(const Probe *p, int r, const char *path, Need need);
/* The same, but also notes a dangling link, which would otherwise pass for an absent file. */
bool probe_check_linked(const Probe *p, int r, const char *path, Need need);
void probe_unreadable(const Probe *p, const char *path, const char *cause, bool essential);
void probe_denied(const Probe *p, const char *path, bool essential);

/* NULL or empty if the file is absent or unreadable. */
const char *probe_line(const Probe *p, const char *path, Need need);
Strings probe_grep(const Probe *p, const char *path, const char *globs, Need need);
Strings probe_list(const Probe *p, const char *path, const char *globs, Need need);

/* A hash of the running kernel's release, and of the paths and modification times of these files. */
uint64_t files_stamp(const Root *root, const char *const *patterns);
