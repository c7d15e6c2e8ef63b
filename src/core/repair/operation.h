#pragma once

/* Starting an operation, and learning how it ended. While the record has one, no step or cancel runs: see decide.c. */

#include "core/repair/decision.h"

Progress operation_start(Decision *d, OperationType type);
/* How the record's operation ended, or NULL while it runs. */
const Outcome *operation_outcome(const Decision *d);
/* Goes on asking for it, which adopts it after a restart. */
Progress operation_wait(Decision *d);
/* For an operation whose result is judged by the driver. A cancel waits for the probe too, but accepts an unknown
 * verdict, which may last. */
Progress operation_await_verdict(Decision *d);
void operation_forget(Decision *d);
/* After a pause, the steps look at the host again, and start another operation if that is still due. */
Progress operation_try_again(Decision *d, const Outcome *outcome);
/* Once an operation has ended: a cancel that has waited for it comes before any further step. */
Progress operation_yield_to_cancel(const Decision *d);

/* For a remedy that disturbs nobody. */
OperationType operation_for_remedy(Remedy remedy);
/* The first user that has to be gone before that operation, or NULL. */
const User *operation_find_user(const Facts *f, const Attempt *attempt, OperationType type);
Progress operation_await_no_user(Decision *d, OperationType operation);
