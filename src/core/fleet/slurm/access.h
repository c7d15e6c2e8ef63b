#pragma once

#include "core/facts/slurm.h"
#include "core/repair/decision.h"

/* Reading from Slurm and writing to it. It sends no events, so whoever waits for a change there has to poll. */

/* The last answer, or NULL if there is none or it was an error. */
const SlurmFacts *slurm_known(const Facts *f);

/* Done once there is a recent answer, or a recent error. */
Progress slurm_await_reply(Decision *d);
/* Done only with an answer. */
Progress slurm_await(Decision *d);
/* Often at first, and once a minute in a long wait. */
void slurm_poll(Decision *d);

/* These need an answer. The operand may be NULL. */
void slurm_want(Decision *d, SlurmVerb verb, const char *operand);
Progress slurm_wait_for(Decision *d, SlurmVerb verb, const char *operand, const char *what);
const Outcome *slurm_outcome(const Decision *d, SlurmVerb verb, const char *operand);

/* Notes that there may be something of ours in Slurm, until a look has shown that there is not. */
void slurm_involve(Decision *d);
