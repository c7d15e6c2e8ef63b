#include <inttypes.h>

#include "core/fleet/kubernetes/slots.h"
#include "core/fleet/slurm/access.h"
#include "core/fleet/slurm/queue.h"
#include "core/fleet/slurm/reservations.h"
#include "core/repair/steps.h"

static bool holds(const SlurmFacts *slurm, const char *name) {
        FOREACH(reservation, slurm->reservations)
                if (streq(reservation->name, name) && streq(reservation->node, slurm->node.name))
                        return true;
        return false;
}

static void note_slot(Decision *d) {
        const Slot *slot = slurm_own_slot(d->arena, d->f);

        if (slot)
                d->next.attempt.slurm.slot = arena_strdup(d->arena, slot->name);
}

static void enlist(Decision *d) {
        if (reservations_apply(d->f))
                note_slot(d);
}

static Progress await_facts(Decision *d) {
        if (!d->next.attempt.slurm.slot)
                return PROGRESS_DONE;
        return slurm_await(d);
}

static const char *loss(const Decision *d) {
        const SlurmAttempt *attempt = &d->next.attempt.slurm;

        if (attempt->slot && !holds(d->f->slurm, attempt->slot))
                return arena_printf(d->arena, "The reservation %s, which was this node's slot, is gone.",
                                    attempt->slot);

        /* One that was rebuilt from the node's reason. */
        if (!attempt->slot && !d->next.attempt.locked && attempt->drains && reservations_apply(d->f))
                return "The attempt has no slot.";
        return NULL;
}

/* The name of the note that this node's slot should have, or NULL. */
static const char *wanted_note(const Decision *d) {
        const Record *r = &d->next;
        const char *note = NULL;

        if (r->state == STATE_FAILED && r->attempt.slurm.slot)
                note = NOTE_FAILED;
        else if (r->slurm.slot_kept_for)
                note = NOTE_ROLLED_BACK;
        else if (r->attempt.slurm.deadline > 0)
                note = arena_printf(d->arena, NOTE_DUE "%" PRIu64, r->attempt.slurm.deadline / USEC_PER_SEC);

        return note ? reservation_name_of_note(d->arena, d->f->slurm->node.name, note) : NULL;
}

/* Leaves this node with that slot and its note, or with nothing. The new note comes before the old one goes, and a
 * slot goes before its note, so that a failure counts for as long as the slot does. */
static Progress keep_only(Decision *d, const char *slot) {
        const SlurmFacts *slurm = d->f->slurm;
        const char *note = slot && holds(slurm, slot) ? wanted_note(d) : NULL;
        const char *stray = NULL;

        if (note && !holds(slurm, note))
                return slurm_wait_for(d, SLURM_RESERVE, note, "Updating the slot in Slurm");

        FOREACH(reservation, slurm->reservations) {
                const char *name = reservation->name;

                if (!streq(reservation->node, slurm->node.name) || streq(name, slot) || streq(name, note))
                        continue;
                if (!stray || !reservation_is_note(name))
                        stray = name;
        }

        if (!stray)
                return PROGRESS_DONE;
        return slurm_wait_for(d, SLURM_UNRESERVE, stray, arena_printf(d->arena, "Deleting the reservation %s", stray));
}

static void renew(Decision *d) {
        SlurmAttempt *attempt = &d->next.attempt.slurm;

        if (attempt->deadline > 0)
                attempt->deadline = slot_renew_deadline(d, attempt->deadline);
}

static Progress commit(Decision *d) {
        SlurmAttempt *attempt = &d->next.attempt.slurm;

        if (!attempt->slot)
                return PROGRESS_DONE;

        attempt->deadline = slot_renew_deadline(d, attempt->deadline);
        return keep_only(d, attempt->slot);
}

static Progress release(Decision *d) {
        Record *r = &d->next;

        if (!r->attempt.slurm.slot)
                return PROGRESS_DONE;
        if (slurm_await(d) != PROGRESS_DONE)
                return PROGRESS_WAITING;

        /* Slurm has no compare-and-swap, and so no safe place for a rejection. The slot halts the others instead. */
        if (r->attempt.result == RESULT_ROLLED_BACK && holds(d->f->slurm, r->attempt.slurm.slot))
                r->slurm.slot_kept_for = r->rollback.from;

        if (keep_only(d, r->slurm.slot_kept_for ? r->attempt.slurm.slot : NULL) != PROGRESS_DONE)
                return PROGRESS_WAITING;

        r->attempt.slurm.slot = NULL;
        r->attempt.slurm.deadline = 0;
        return PROGRESS_DONE;
}

static const char *blocker(Arena *arena, const Facts *f, const Record *r) {
        const char *slot = r->attempt.slurm.slot;

        /* The scheduler has objected if Slurm cannot be read. */
        if (slot && !holds(f->slurm, slot))
                return "the slot is gone";
        return NULL;
}

static Progress recover(Decision *d) {
        if (!reservations_apply(d->f))
                return PROGRESS_DONE;
        if (slurm_await(d) != PROGRESS_DONE)
                return PROGRESS_WAITING;

        note_slot(d);
        return PROGRESS_DONE;
}

static const char *needed_slot(const Decision *d) {
        const Record *r = &d->next;
        const Slot *own = slurm_own_slot(d->arena, d->f);

        if (r->attempt.slurm.slot)
                return r->attempt.slurm.slot;

        /* A claim is kept while facts are on their way, and through no other wait. */
        bool is_claim = r->state == STATE_WAITING && !d->reason;
        return own && (r->slurm.slot_kept_for || is_claim) ? own->name : NULL;
}

static void reconcile(Decision *d) {
        Record *r = &d->next;
        const char *reason = d->reason;

        /* Until a lost record has been rebuilt, our own slot looks like a stray one. */
        if (!slurm_known(d->f) || r->attempt.lost || !r->slurm.involved)
                return;
        /* That step is at it. */
        if (step_is_current(&r->attempt, STEP_RELEASE_SLOT) && r->state == STATE_RESTORING)
                return;

        /* A person has deleted it. */
        if (!slurm_own_slot(d->arena, d->f))
                r->slurm.slot_kept_for = NULL;

        keep_only(d, needed_slot(d));
        d->reason = reason;
}

const Coordinator reservations_coordinator = {
        .await_turn = slurm_await_turn,
        .acquire = slurm_acquire,
        .enlist = enlist,
        .await_facts = await_facts,
        .loss = loss,
        .commit = commit,
        .renew = renew,
        .release = release,
        .blocker = blocker,
        .recover = recover,
        .reconcile = reconcile,
};
