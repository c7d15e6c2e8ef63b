#pragma once

/* The words of a diagnosis. Each code has an entry in docs/findings.md. */

#include "core/diagnose/diagnosis.h"

bool gpu_is_taken(const Gpu *gpu);
bool fabric_manager_differs(const DriverFacts *driver);
bool initramfs_is_stale(const DriverFacts *driver);

/* What is wrong with an installed driver. The advice follows d->remedy. */
void findings_add_faults(Arena *arena, const DriverFacts *driver, Diagnosis *d);
/* What holds whatever the verdict. */
void findings_add_circumstances(Arena *arena, const DriverFacts *driver, Diagnosis *d);
