#pragma once

#include "base/root.h"
#include "core/facts/slurm.h"

/* Whether this host is a node of Slurm, and how that is set up. */
Slurmd slurmd_find(const Root *root);
