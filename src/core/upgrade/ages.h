#pragma once

/* How long each version of the driver has been on offer to this host, for MinAge=. */

#include "base/clock.h"
#include "base/text.h"

typedef struct Moment {
        usec_t wall;
        usec_t uptime; /* CLOCK_BOOTTIME */
        const char *boot_id;
} Moment;

typedef struct Age {
        const char *version;
        usec_t age;
} Age;

typedef struct Ages {
        Moment at;
        LIST(Age) versions;
} Ages;

/* Brings the ages to that moment, and adds the versions that are new. One that is withdrawn keeps its age. */
void ages_advance(Arena *arena, Ages *ages, Moment now, Strings on_offer);
/* 0 for a version that was never seen. */
usec_t ages_find(const Ages *ages, const char *version);
