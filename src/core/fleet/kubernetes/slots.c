#include "core/fleet/kubernetes/slots.h"
#include "base/private.h"
#include "base/sentence.h"
#include "core/fleet/queue.h"

/* Beyond the two ValidateTimeout= of a repair, for the reload or the reboot itself. */
#define DEADLINE_MARGIN (30 * USEC_PER_MINUTE)
#define LONGEST_DEADLINE (30 * USEC_PER_DAY)

const Slot *slot_held(const Facts *f, const Attempt *attempt) {
        return cluster_find_slot(&f->cluster, attempt->slot.uid);
}

static void note_slot(Decision *d, const Slot *slot) {
        d->next.attempt.slot = (SlotState){ .name = slot->name, .uid = slot->uid };
}

static void enlist(Decision *d) {
        if (d->f->in_cluster != ANSWER_YES)
                return;

        const Slot *claim = queue_own_claim(d->f);
        assert(claim);
        note_slot(d, claim);
}

static Progress await_facts(Decision *d) {
        if (!d->next.attempt.slot.uid)
                return PROGRESS_DONE;
        return await_source(d, &d->f->cluster.slot_source);
}

static const char *loss(const Decision *d) {
        const Attempt *attempt = &d->next.attempt;

        if (slot_held(d->f, attempt))
                return NULL;
        if (attempt->slot.uid)
                return arena_printf(d->arena, "The slot %s was deleted.", attempt->slot.name);

        /* One that was rebuilt from the Node's marks. */
        return attempt->node.uid ? "The attempt has no slot." : NULL;
}

static Action update_of(Slot slot) {
        return (Action){ .type = ACTION_UPDATE_SLOT, .target = slot.uid, .slot = slot, .needs_record = true };
}

static Action deletion_of(const Slot *slot) {
        return (Action){ .type = ACTION_DELETE_SLOT, .target = slot->uid, .slot = *slot };
}

usec_t slot_renew_deadline(Decision *d, usec_t deadline) {
        const Facts *f = d->f;

        if (deadline <= f->now + DEADLINE_MARGIN / 2)
                return f->now + MIN(2 * f->settings.validate_timeout, LONGEST_DEADLINE) + DEADLINE_MARGIN;

        wake_on(d, deadline - DEADLINE_MARGIN / 2);
        return deadline;
}

/* From here on the slot outlives its Node, and counts as a failure after its deadline. */
static Progress pin(Decision *d) {
        const Facts *f = d->f;
        const Slot *slot = slot_held(f, &d->next.attempt);

        if (!d->next.attempt.slot.uid)
                return PROGRESS_DONE;
        assert(slot);

        bool is_pinned = !slot->owner_uid && !slot->failure;
        usec_t deadline = slot_renew_deadline(d, is_pinned ? slot->deadline : 0);
        if (is_pinned && deadline == slot->deadline)
                return PROGRESS_DONE;

        Slot pinned = *slot;
        pinned.owner_uid = NULL;
        pinned.failure = NULL;
        pinned.deadline = deadline;
        return wait_for_action(d, update_of(pinned), "Giving the slot a deadline");
}

static void renew(Decision *d) {
        const Slot *slot = slot_held(d->f, &d->next.attempt);

        if (slot && !slot->owner_uid)
                pin(d);
}

static Progress release(Decision *d) {
        if (!d->next.attempt.slot.uid)
                return PROGRESS_DONE;
        if (await_facts(d) != PROGRESS_DONE)
                return PROGRESS_WAITING;

        const Slot *slot = slot_held(d->f, &d->next.attempt);
        if (slot)
                return wait_for_action(d, deletion_of(slot), "Freeing the slot");
        return PROGRESS_DONE;
}

static const char *blocker(Arena *arena, const Facts *f, const Record *r) {
        const Source *source = &f->cluster.slot_source;

        if (!r->attempt.node.uid)
                return NULL;
        if (!source->known)
                return or_else(source->error, "the cluster could not be read");
        if (!slot_held(f, &r->attempt))
                return "the slot is gone";
        return NULL;
}

static bool can_recover(const Facts *f) {
        const ClusterFacts *c = &f->cluster;

        if (!f->host_probed)
                return false;
        if (f->in_cluster == ANSWER_NO)
                return true;
        if (!c->node_source.known)
                return false;
        if (c->slot_source.known)
                return true;

        /* A cluster that is not enrolled has no slots. A cordoned node may hold one, whatever we may read just now. */
        bool is_cordoned = c->node && c->node->unschedulable;
        return c->slot_source.forbidden && !is_cordoned;
}

static Progress recover(Decision *d) {
        const ClusterFacts *c = &d->f->cluster;

        if (!can_recover(d->f)) {
                const char *error = or_else(c->node_source.error, c->slot_source.error);
                const char *cause = error ? arena_printf(d->arena, ": %s", error) : "";

                const char *wait = arena_printf(
                        d->arena, "The Node's marks will show what to undo, once the cluster can be read%s.", cause);

                return wait_blocked(d, BLOCKER_REPAIR_FAILED, "host", "%s",
                                    SENTENCES(d->arena, d->next.repair.error, wait));
        }

        FOREACH(slot, c->slots)
                if (streq(slot->node, c->node_name))
                        note_slot(d, slot);
        return PROGRESS_DONE;
}

static void show_failure(Decision *d) {
        const Slot *slot = slot_held(d->f, &d->next.attempt);
        const char *failure = text_for_anybody(d->arena, d->next.repair.error);

        if (d->next.state == STATE_FAILED && slot && !slot->failure)
                want(d, update_of((Slot){ .name = slot->name, .uid = slot->uid, .failure = failure }));
}

static void delete_strays(Decision *d) {
        const Facts *f = d->f;
        const Slot *held = slot_held(f, &d->next.attempt);
        const Slot *claim = NULL;

        /* A claim is kept while facts are on their way, and through no other wait. */
        if (d->next.state == STATE_WAITING && !d->reason)
                claim = queue_own_claim(f);

        FOREACH(slot, f->cluster.slots) {
                if (slot == held || slot == claim)
                        continue;
                if (slot->owner_uid && streq(slot->node, f->cluster.node_name))
                        want(d, deletion_of(slot));
        }
}

static void reconcile(Decision *d) {
        /* Until a lost record has been rebuilt, our own slot looks like a stray one. */
        if (!d->f->cluster.slot_source.known || d->next.attempt.lost)
                return;

        show_failure(d);
        delete_strays(d);
}

const Coordinator slots_coordinator = {
        .await_turn = queue_await_turn,
        .acquire = queue_acquire,
        .enlist = enlist,
        .await_facts = await_facts,
        .loss = loss,
        .commit = pin,
        .renew = renew,
        .release = release,
        .blocker = blocker,
        .recover = recover,
        .reconcile = reconcile,
};
