#pragma once

/* The administrator's hooks, as the steps meet them. */

#include "core/repair/decision.h"

/* The LOCKSTEP_* variables: of the attempt under way, or of the one that has ended if there is an ending. */
Strings hooks_environment(const Decision *d, const RepairResult *ending);
/* STATUS_DONE if the phase's hooks have passed in this state, or there are none. Otherwise it has asked for them, or
 * for another try, and named the wait. */
Status hooks_await(Decision *d, HookPhase phase);
void hooks_want(Decision *d, HookPhase phase);
