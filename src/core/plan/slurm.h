#pragma once

#include "core/plan/plan.h"

/* The part of a plan that concerns Slurm's jobs. */

/* The plan must have its units. */
void plan_slurm(const Planner *p);
/* Whether plan_slurm() answers for that user. */
bool user_is_slurms(const Facts *f, const User *user);

/* Whether the job has to end first, whatever its processes do. */
bool slurm_job_is_affected(const SlurmFacts *slurm, const SlurmJob *job, Remedy remedy);
