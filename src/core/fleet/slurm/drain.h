#pragma once

#include "core/repair/decision.h"

/* Closing the node in Slurm, and opening it again. Somebody else's drain or DOWN keeps its reason, and stays. All of
 * these need an answer from Slurm. */

/* Done once the node is drained, by whomever. If the drain is ours, it has that reason then. */
Progress drain_ensure(Decision *d, const char *reason);
/* Whether a person has lifted the drain that we had seen. */
bool drain_was_lifted(const Decision *d);

/* For a driver that works: done once slurmd has registered in this boot, and with all of its GPUs. */
Progress drain_await_slurmd(Decision *d);
/* Whether Slurm itself keeps the node closed, which only drain_await_slurmd() can end. */
bool drain_awaits_slurmd(const Decision *d);
/* Done once nothing of ours is left on the node. */
Progress drain_lift(Decision *d);
