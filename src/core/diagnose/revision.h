#pragma once

/* A distribution can publish one version of the driver several times, with other patches to its module. A revision
 * names one of those by its packages' version, such as 535.216.03-2. If the driver's packages differ in that, it is
 * the highest, with a hash of the others: 535.216.03-2@3fa2.
 *
 * Rejections, waves and rollbacks name a driver by its version, which stands for all of its revisions. They use the
 * revision only where the version would not tell two drivers apart. Here, a "name" is either. */

#include "core/diagnose/packages.h"

/* NULL if none of the packages has that version. */
const char *packages_revision(Arena *arena, Packages packages, const char *version);

bool name_is_revision(const char *name);
bool name_is_valid(const char *name);
/* The version in a name. */
const char *name_version(Arena *arena, const char *name);

bool driver_is_installed(const DriverFacts *driver, const char *name);
/* NULL if no such packages are saved. Of several revisions, a version names the one that was saved last. */
const Saved *driver_find_saved(const DriverFacts *driver, const char *name);

/* The driver that waits behind the gate. */
static inline const char *pending_name(const Pending *pending) {
        return or_else(pending->revision, pending->version);
}

/* Other packages, such as a new kernel and its module, leave the driver as it is. */
static inline bool pending_brings_driver(const DriverFacts *driver) {
        return driver->pending.revision || !streq(driver->pending.version, driver_library_version(driver));
}
