#pragma once

/* Carries the GPUs' settings and their MIG layout across a reload or a reboot. */

#include "core/diagnose/driver.h"
#include "core/diagnose/gpu-settings.h"

/* Through the kept NVML, so it works during a mismatch. Only a MIG layout that cannot be saved is an error. */
int gpu_setup_read(Arena *arena, const DriverFacts *driver, bool with_mig, GpuSetup *ret, Error *error);
/* Returns sentences that name what could not be set again, or NULL. */
const char *gpu_setup_restore(Arena *arena, const DriverFacts *driver, const GpuSetup *setup);
