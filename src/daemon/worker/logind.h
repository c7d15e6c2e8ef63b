#pragma once

/* These block, so they are for an operation's unit. Both give -ESHUTDOWN if the machine is going down already. */

#include "base/error.h"

/* Keeps the machine from shutting down while the returned descriptor is open. */
int logind_inhibit_shutdown(const char *why, Error *error);
/* -EBUSY if an inhibitor is in the way. */
int logind_reboot(Error *error);
