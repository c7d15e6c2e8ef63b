#pragma once

#include "core/repair/coordinator.h"

/* A FleetLock server as a coordinator. Its locks never expire, and cannot be listed. So the record says that we may
 * hold one from before the first request, until the server has freed it. Both requests can be repeated. */

extern const Coordinator lock_coordinator;

/* Why this host holds its lock, or Slurm's slot, with no repair under way. NULL if it does not. */
const char *explain_held_slot(const Decision *d);
