#pragma once

/* One function for each state. Each returns the next state. */

#include "core/decision.h"

#define ATTEMPTS_MAX 3

/* start.c: nothing is changed yet */
State step_idle(Decision *d);
State step_waiting(Decision *d);

/* drain.c: getting everybody off the driver */
State step_draining(Decision *d);
State step_quiescing(Decision *d);
State step_reloading(Decision *d);

/* restore.c: proving it, and giving the node back */
State step_validating(Decision *d);
State step_restoring(Decision *d);
State step_failed(Decision *d);

/* True if there is an answer or an error from every source that a plan for this remedy reads. */
bool have_plan_facts(Decision *d, Remedy remedy);
/* False if the plan has a process outliving its pod, by a scan that may be from before the pod ended. A new scan has
 * then been asked for. */
bool blockers_are_confirmed(Decision *d, const Plan *plan);
/* Sets the attempt's sights on the driver as it is now. */
void attempt_aim(Decision *d);
/* Before disturbing anybody, so that a crash cannot hide it. */
void attempt_count(Decision *d);

void order_place(Decision *d, Remedy remedy);
/* NULL while the order runs. Otherwise the order is over and forgotten. */
const Outcome *order_await(Decision *d);
