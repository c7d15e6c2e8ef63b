#pragma once

/* Slurm, through its own commands, since libslurm's ABI changes with each release. All of this blocks, each command
 * with a deadline. Only output that is the same from 22.05 on is used, which rules out JSON.
 *
 * Slurm has no compare-and-swap. So a call that could undo somebody else's change reads again first, and fails with
 * -ESTALE if there has been one. */

#include "base/error.h"
#include "base/process.h"
#include "core/facts/slurm.h"

typedef struct SlurmClient {
        Arena *arena;
        const char *search_path;   /* for the commands, before the system's folders; or NULL */
        const char *configuration; /* slurm.conf; NULL to leave that to the commands */
} SlurmClient;

bool slurm_is_installed(const SlurmClient *client);
