#pragma once

#include "core/diagnose/diagnosis.h"

/* Adds the findings that hold whatever the verdict is. The diagnosis's versions must be set already. */
void findings_add_circumstances(Arena *arena, const DriverFacts *driver, Diagnosis *d);
