#pragma once

#include "core/diagnose/diagnosis.h"

#define ADVICE_SEE_STATUS "To see what it waits for: lockstepctl status"

/* Adds the findings that hold whatever the verdict is. The diagnosis's versions must be set already. */
void findings_add_circumstances(Arena *arena, const DriverFacts *driver, Diagnosis *d);
