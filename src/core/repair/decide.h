#pragma once

#include "core/repair/decision.h"

/* Turns facts and a record into the next record and actions. A decision that changes the state has no actions: decide
 * again once its record is saved. */
Decision decide(Arena *arena, const Facts *f, const Record *record);
