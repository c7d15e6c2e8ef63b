#pragma once

/* The figures of an attempt, gathered as it goes. */

#include "core/repair/decision.h"

void statistics_add_pod(Decision *d, const Pod *pod);
/* On leaving the state that the record was in. If the attempt has ended with that, its ending takes the tally. */
void statistics_leave_state(Decision *d, const Record *before);
