#pragma once

/* The parts of one look at the driver. Each fills in its share of the facts, and notes what it could not read. */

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
        NEED_IF_PERMITTED, /* the same for a user who may not read it; damage leaves the verdict unknown */
        NEED_ESSENTIAL,
} Need;

/* True if r is no error. A file that is simply absent is not noted. */
bool probe_check(const Probe *p, int r, const char *path, Need need);
/* The same for a file that must not be a link to nothing: that would pass for its absence. */
bool probe_check_linked(const Probe *p, int r, const char *path, Need need);
void probe_unreadable(const Probe *p, const char *path, const char *cause, bool essential);

/* NULL or empty if the file is absent or unreadable. */
const char *probe_line(const Probe *p, const char *path, Need need);
Strings probe_grep(const Probe *p, const char *path, const char *globs, Need need);
Strings probe_list(const Probe *p, const char *path, const char *globs, Need need);
