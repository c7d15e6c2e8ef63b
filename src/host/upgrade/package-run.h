#pragma once

/* One run of a helper that changes packages: an install or a rollback.
 *
 * Whether it has begun decides between giving the host back and going back to saved packages, and a helper that is
 * killed cannot say. So the marker is made just before the first change, in a folder of its own. If that folder can
 * be removed afterwards, nothing has changed, and a process that the helper has left behind can no longer begin. */

#include "core/facts/action.h"
#include "host/upgrade/helper.h"

typedef struct PackageRun {
        const char *log; /* gets all output of the package manager and of the packages' scripts */
        const char *folder;
        const char *marker;
} PackageRun;

/* The log is NAME.log in the state directory, and is emptied. */
int package_run_prepare(Arena *arena, const char *name, PackageRun *ret, Error *error);
/* What has become of the run, given the helper's reply. Unless it is done, the error is the cause, as a clause. */
Status package_run_finish(Arena *arena, const PackageRun *run, HelperOutcome outcome, const char *cause, Error *error);
