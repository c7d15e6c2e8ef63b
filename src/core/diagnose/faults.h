#pragma once

#include "core/diagnose/diagnosis.h"

/* Adds a finding for each thing that is wrong with an installed driver. The advice follows the diagnosis's remedy, so
 * that and the versions must be set already. */
void findings_add_faults(Arena *arena, const DriverFacts *driver, Diagnosis *d);
