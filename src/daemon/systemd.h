#pragma once

/* Orders to systemd and logind. They block, so they are for the worker and the order's unit. */

#include "base/process.h"

/* Starts or stops a unit, and waits for that. */
int systemd_set_active(const char *unit, bool active, Error *error);

/* Runs a program with two arguments in a transient unit, which outlives the caller, and waits for its end. If the unit
 * is there already, it waits for that one instead. */
int systemd_run(const char *unit, const char *description, const char *const argv[static 3], Error *error);

/* Keeps the machine from shutting down while the returned descriptor is open. -ESHUTDOWN if it is too late. */
int logind_inhibit_shutdown(const char *why, Error *error);
