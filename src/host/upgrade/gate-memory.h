#pragma once

/* offers.json: what one survey has to know of the surveys before it. */

#include "base/error.h"
#include "core/upgrade/offers.h"

typedef struct GateMemory {
        Ages ages;
        Strings tied; /* kept so that they stay deferred while the package manager cannot be asked */
} GateMemory;

/* A file that is missing or damaged gives an empty memory, in which every version is new. */
GateMemory gate_memory_read(Arena *arena);
int gate_memory_write(Arena *arena, const GateMemory *memory, Error *error);
