#pragma once

#include "base/root.h"
#include "core/facts/reply.h"

/* The worker's calls to Slurm and to a FleetLock server. */

/* For an action that runs in the worker, and is not on the host. A probe of Slurm has the node's name for its target.
 */
Reply work_outside(const Root *root, ActionType type, const char *target, Strings arguments);

/* With no name, it is that of this host's slurmd. */
SlurmFacts outside_read_slurm(const Root *root, const char *node);

/* Just before our package is removed, with the daemon stopped: frees the lock or the slot, or says that it stays. */
int outside_leave(const Root *root);
