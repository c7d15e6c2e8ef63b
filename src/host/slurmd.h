#pragma once

#include "base/root.h"

/* What the running slurmd tells about Slurm's set-up, which is often outside the system's folders. */

typedef struct Slurmd {
        bool runs;
        /* Each may be NULL. */
        const char *node_name;     /* from -N */
        const char *configuration; /* from -f or SLURM_CONF */
        const char *programs;      /* the folder bin beside its own */
} Slurmd;

Slurmd slurmd_find(const Root *root);
