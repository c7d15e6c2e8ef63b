#pragma once

/* The record holds when each deadline began to run, so a changed setting applies at once. All of them stop when the
 * state changes, and begin again at a boot. */

#include "core/repair/decision.h"

/* Starts it, unless it runs already. */
void deadline_start(Decision *d, Deadline deadline);
void deadline_restart(Decision *d, Deadline deadline);
void deadline_stop(Decision *d, Deadline deadline);

bool deadline_is_running(const Decision *d, Deadline deadline);
bool deadline_has_passed(const Decision *d, Deadline deadline);
/* The uptime at which it passes, or USEC_INFINITY if it does not run. */
usec_t deadline_end(const Decision *d, Deadline deadline);
/* Its length: "10min". */
const char *deadline_format(const Decision *d, Deadline deadline);

void deadlines_stop_all(Decision *d);
void deadlines_restart_all(Decision *d);
/* Has the decision made again when the next one passes. */
void deadlines_wake(Decision *d);
