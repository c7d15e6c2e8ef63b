#pragma once

#include "core/repair/decision.h"

/* The node's drain while no attempt has it: that of Fence=, and whatever an attempt could not put back. With nothing
 * of ours left in Slurm, the controller is not asked at all. */

void slurm_upkeep(Decision *d);
