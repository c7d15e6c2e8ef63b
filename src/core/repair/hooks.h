#pragma once

/* The administrator's hooks, as the steps meet them. */

#include "core/repair/decision.h"

/* The LOCKSTEP_* variables: of the attempt under way, or of the one that has ended if there is a result. */
Strings hooks_environment(const Decision *d, const RepairResult *ended);

/* Of their last run in this state, or NULL. */
const Outcome *hooks_outcome(const Facts *f, HookPhase phase);
Action hooks_action(const Decision *d, HookPhase phase);
/* Done if they have passed in this state, or there are none. Until then they are run again and again. */
Progress hooks_await(Decision *d, HookPhase phase);
