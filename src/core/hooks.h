#pragma once

/* The administrator's hooks, as the steps meet them. */

#include "core/decision.h"

/* The LOCKSTEP_* variables. */
Strings hooks_environment(const Decision *d);
/* STATUS_DONE if the phase's hooks have passed in this state, or there are none. Otherwise it has asked for them, or
 * for another try, and named the wait. */
Status hooks_await(Decision *d, Phase phase);
void hooks_want(Decision *d, Phase phase);
