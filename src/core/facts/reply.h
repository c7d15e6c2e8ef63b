#pragma once

#include "base/error.h"
#include "core/diagnose/driver.h"
#include "core/diagnose/proof.h"
#include "core/facts/action.h"
#include "core/facts/slurm.h"
#include "core/facts/usage.h"

/* What comes of a job on the host. */
typedef struct Reply {
        Status status;
        const char *detail;
        DriverFacts driver;
        Usage usage;
        Proof proof;
        Kubelet kubelet; /* with either probe */
        Hooks hooks;     /* likewise */
        bool has_slurmd; /* likewise, and with that of Slurm */
        SlurmFacts slurm;
} Reply;

static inline Reply reply_of(Arena *arena, Status status, const Error *error) {
        return (Reply){ .status = status, .detail = arena_strdup(arena, error->message) };
}
