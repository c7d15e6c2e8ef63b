#pragma once

#include "core/repair/decision.h"

/* The reason of the Node's condition in the state `failed`, while the driver itself shows no fault. */
#define REASON_REPAIR_FAILED "RepairFailed"

/* Brings the Node's condition, state label and reason up to date, and sends all of the decision's edits as one write.
 */
void publish(Decision *d);

/* "library-module-mismatch" as "LibraryModuleMismatch". */
const char *camel_case(Arena *arena, const char *code);
