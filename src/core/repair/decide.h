#pragma once

#include "core/repair/decision.h"

/* Turns facts and a record into the next record and actions. A decision that changes the state has no actions: decide
 * again once its record is saved. */
Decision decide(Arena *arena, const Facts *f, const Record *record);

/* The three states that have no list of steps. */

/* idle.c: no repair is wanted. */
Progress run_idle(Decision *d);
/* Done if a repair is to be made for that goal. Otherwise it says why not. */
Progress await_need_for_repair(Decision *d, Goal goal);

/* waiting.c: one is wanted, and nobody has been disturbed yet. */
Progress run_waiting(Decision *d);

/* failed.c: the host stays closed until a person decides. */
Progress run_failed(Decision *d);
