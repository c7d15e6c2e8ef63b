#pragma once

#include "core/repair/decision.h"

/* Waiting for one of Slurm's slots, and taking it. */

/* The one that this node holds, or NULL. Needs an answer from Slurm. */
const Slot *slurm_own_slot(Arena *arena, const Facts *f);

Progress slurm_await_turn(Decision *d);
Progress slurm_acquire(Decision *d);
