#include "core/fleet/slurm/upkeep.h"
#include "core/fleet/fence.h"
#include "core/fleet/slurm/access.h"
#include "core/fleet/slurm/drain.h"

/* A write that we gave up on may still arrive, until its munge credential expires after five minutes. */
#define LATE_WRITES (6 * USEC_PER_MINUTE)

static void keep_fence(Decision *d) {
        SlurmState *state = &d->next.slurm;

        if (slurm_await(d) != PROGRESS_DONE)
                return;

        if (state->fenced && drain_was_lifted(d)) {
                d->next.fence_lifted = true;
                wake_at(d, d->f->uptime);
                return;
        }

        if (!state->fenced)
                state->drain_seen = false;
        state->fenced = true;

        if (drain_ensure(d, SLURM_REASON_FENCE) == PROGRESS_DONE)
                slurm_poll(d);
}

static void end_fence(Decision *d) {
        /* A cancel waits for this. */
        if (d->next.slurm.fenced)
                wake_at(d, d->f->uptime);
        d->next.slurm.fenced = false;
}

static Progress put_node_back(Decision *d) {
        const Diagnosis *diagnosis = d->f->diagnosis;
        bool driver_works = diagnosis && diagnosis->verdict == VERDICT_OK && !d->next.attempt.id;

        if (!driver_works && drain_awaits_slurmd(d)) {
                end_fence(d);
                return PROGRESS_WAITING;
        }

        if (driver_works && drain_await_slurmd(d) != PROGRESS_DONE)
                return PROGRESS_WAITING;
        if (drain_lift(d) != PROGRESS_DONE)
                return PROGRESS_WAITING;

        end_fence(d);
        return PROGRESS_DONE;
}

static bool has_reservation(const SlurmFacts *slurm) {
        FOREACH(reservation, slurm->reservations)
                if (streq(reservation->node, slurm->node.name))
                        return true;
        return false;
}

static void settle(Decision *d) {
        const Facts *f = d->f;
        SlurmState *state = &d->next.slurm;

        if (f->now < state->recheck_at) {
                wake_on(d, state->recheck_at);
                return;
        }

        if (slurm_await_reply(d) != PROGRESS_DONE)
                return;

        /* This host is no node of Slurm any more. All was put back, or Slurm never answered and nothing was written. */
        bool has_left = f->host_probed && !f->in_slurm;
        if (!slurm_known(f) && has_left && (state->recheck_at > 0 || !state->node)) {
                *state = (SlurmState){};
                return;
        }

        if (slurm_await(d) != PROGRESS_DONE)
                return;
        if (put_node_back(d) != PROGRESS_DONE || d->next.attempt.id)
                return;

        /* The coordinator deletes those that are not needed. */
        if (has_reservation(f->slurm) || state->slot_kept_for) {
                slurm_poll(d);
                return;
        }

        if (state->recheck_at > 0) {
                *state = (SlurmState){};
                return;
        }

        /* Slurm may have replaced a person's reason since our last read, and the next look must not lift that drain. */
        *state = (SlurmState){
                .involved = true,
                .node = state->node,
                .their_reason = state->their_reason,
                .recheck_at = f->now + LATE_WRITES,
        };
        wake_on(d, state->recheck_at);
}

void slurm_upkeep(Decision *d) {
        const SlurmState *state = &d->next.slurm;
        const char *reason = d->reason;

        /* What we know is from before that write. */
        FOREACH(action, d->actions)
                if (action->type == ACTION_CALL_SLURM)
                        return;

        /* This attempt needs no drain. But slurmd may have started while there was no module. */
        if (d->f->in_slurm && d->next.attempt.id)
                slurm_involve(d);

        if (fence_is_called_for(d) && (d->f->in_slurm || state->fenced))
                keep_fence(d);
        else if (state->involved && (!state->fenced || fence_is_over(d)))
                settle(d);

        /* Only a host with nothing else to say speaks of this. */
        if (!streq(reason, ""))
                d->reason = reason;
}
