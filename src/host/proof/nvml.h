#pragma once

#include "core/diagnose/health.h"

/* In the child: lists the GPUs, with their MIG instances in their place. */
Inventory nvml_take_inventory(Arena *arena);
