#pragma once

/* The figures of an attempt, gathered as it goes. */

#include "core/decision.h"

void tally_pod(Decision *d, const Pod *pod);
/* On leaving the state that the record was in. If the attempt has ended with that, its ending takes the tally. */
void tally_leave(Decision *d, const Record *before);
