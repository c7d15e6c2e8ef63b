#pragma once

/* The figures of an attempt, gathered as it goes. */

#include "core/repair/decision.h"

/* When its eviction is asked for, which costs one write of the record and not one for each. False if it was
 * asked for before. */
bool statistics_add_moved(Decision *d, const char *uid, const char *name);
/* On leaving the state that the record was in. If the attempt has ended with that, its result takes the figures. */
void statistics_leave_state(Decision *d, const Record *before);
