#pragma once

/* What Kubernetes' slots and Slurm's have in common. */

#include "core/repair/decision.h"

/* These name the waits for a halt and for MaxUnavailable=. The cause is a clause. */
Progress wait_for_halt(Decision *d, const char *cause, const char *node);
Progress wait_for_slot(Decision *d, Strings holders);

/* The time at which a silent host counts as a failure: this one if it is still far off, and otherwise a new one. */
usec_t slot_renew_deadline(Decision *d, usec_t deadline);
