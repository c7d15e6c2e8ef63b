#pragma once

#include "core/diagnose/gpu-settings.h"

/* For a child: these load NVML. */

GpuSetup nvml_read_settings(Arena *arena);
/* Returns the settings that it could not set, each with the cause. */
GpuSetup nvml_write_settings(Arena *arena, const GpuSetup *setup);
