#pragma once

#include "core/repair/outside.h"

/* Why this host holds its lock, or Slurm's slot, with no repair under way. NULL if it does not. */
const char *explain_held_slot(const Decision *d);
