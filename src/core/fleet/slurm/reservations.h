#pragma once

#include "core/repair/coordinator.h"

/* Slurm as a coordinator. A slot is a reservation with a fixed name, which only one node can create. Slurm 22.05 has no
 * field for our own text, so further reservations serve as notes: they say that the node has failed, or when it will
 * count as failed. */

extern const Coordinator reservations_coordinator;

/* Whether they are what limits this host. */
static inline bool reservations_apply(const Facts *f) {
        return f->in_slurm && f->in_cluster != ANSWER_YES && !f->settings.lock_url;
}
