#pragma once

/* Whether the file systems have room for what is about to be written. */

#include "base/error.h"
#include "base/text.h"

typedef struct Demand {
        const char *folder; /* which need not exist yet */
        uint64_t bytes;
} Demand;

typedef LIST(Demand) Demands;

/* Adds up the demands on each file system. -ENOSPC, and a clause that names the first one that is too full. */
int room_check(Arena *arena, Demands demands, Error *error);
