#pragma once

#include "base/root.h"
#include "core/facts/reply.h"

/* The worker's calls to Slurm and to a FleetLock server. */

/* For an action that runs in the worker, and is not on the host. A probe of Slurm has the node's recorded name for its
 * target, and the configured one, if any, for its argument. */
Reply work_outside(const Root *root, ActionType type, const char *target, Strings arguments);

SlurmFacts outside_read_slurm(const Root *root, SlurmName name);

/* Just before our package is removed, with the daemon stopped: frees the lock or the slot, or says that it stays. */
int outside_leave(const Root *root);
