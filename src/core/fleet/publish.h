#pragma once

#include "core/repair/decision.h"

/* Brings the Node's condition, state label and reason up to date, and sends all of the decision's edits as one write.
 */
void publish(Decision *d);

/* "library-module-mismatch" as "LibraryModuleMismatch". */
const char *camel_case(Arena *arena, const char *code);
