#include <inttypes.h>

#include "core/slots.h"

#define POOL "default"
/* Beyond the two ValidateTimeout= of a repair, for the reload itself. */
#define DEADLINE_MARGIN (30 * USEC_PER_MINUTE)

static const Slot *slot_by_uid(const Facts *f, const char *uid) {
        FOREACH(slot, f->cluster.slots)
                if (streq(slot->uid, uid))
                        return slot;
        return NULL;
}

const Slot *slot_held(const Facts *f, const Attempt *attempt) {
        return slot_by_uid(f, attempt->slot_uid);
}

static const char *lowest_free_name(Decision *d) {
        Strings taken = {};

        FOREACH(slot, d->f->cluster.slots)
                APPEND(d->arena, taken, slot->name);

        for (size_t index = 0;; index++) {
                const char *name = arena_printf(d->arena, POOL "-%zu", index);

                if (!strings_contain(taken, name))
                        return name;
        }
}

/* Whether there is room for this node beside all slots but its own claim. */
static bool has_room(Decision *d, const Slot *claim) {
        const Facts *f = d->f;
        Strings holders = {}, failed = {};

        FOREACH(slot, f->cluster.slots) {
                if (slot == claim)
                        continue;
                if (streq(slot->pool, POOL))
                        APPEND(d->arena, holders, slot->node);
                if (slot->failure || (slot->deadline > 0 && f->now >= slot->deadline))
                        APPEND(d->arena, failed, slot->node);
                else if (slot->deadline > 0)
                        wake_at(d, f->uptime + (slot->deadline - f->now));
        }

        if (failed.n >= f->settings.halt_after_failures)
                stay(d,
                     "The rollout has halted, since the repair of %s failed or never ended. Run lockstepctl retry or "
                     "cancel there.",
                     strings_join(d->arena, failed, ", "));
        else if (holders.n >= f->settings.max_unavailable)
                stay(d, "Waiting for a slot: MaxUnavailable=%" PRIu64 " is used up by %s.", f->settings.max_unavailable,
                     strings_join(d->arena, holders, ", "));
        else
                return true;
        return false;
}

/* The slot that this process was told it had created. Any other is never adopted: a delete may be on its way. */
static const Slot *own_claim(const Facts *f) {
        const Outcome *claim = facts_outcome(f, ACTION_CLAIM_SLOT, NULL);

        if (!claim || claim->status != STATUS_DONE || facts_outcome(f, ACTION_DELETE_SLOT, claim->detail))
                return NULL;
        return slot_by_uid(f, claim->detail);
}

bool slot_acquire(Decision *d, const Slot **ret) {
        const ClusterFacts *c = &d->f->cluster;
        const Slot *claim = own_claim(d->f);

        /* A claim makes the policy and the slots unknown, so this count is from after it. */
        if (!has_room(d, claim))
                return false;

        if (claim && streq(claim->owner_uid, c->node->uid)) {
                *ret = claim;
                return true;
        }

        stay_for(d,
                 (Action){ .type = ACTION_CLAIM_SLOT,
                           .slot = { .name = lowest_free_name(d),
                                     .pool = POOL,
                                     .node = c->node_name,
                                     .owner_uid = c->node->uid },
                           .repair_id = d->next.repair.id },
                 "Taking a slot");
        return false;
}

static Action update_of(Slot slot) {
        return (Action){ .type = ACTION_UPDATE_SLOT, .target = slot.uid, .slot = slot, .needs_record = true };
}

static Slot pinned(const Decision *d, Slot slot) {
        slot.owner_uid = NULL;
        slot.failure = NULL;
        slot.deadline = d->f->now + MIN(2 * d->f->settings.validate_timeout, 30 * USEC_PER_DAY) + DEADLINE_MARGIN;
        return slot;
}

bool slot_pin(Decision *d) {
        const Slot *slot = slot_held(d->f, &d->next.attempt);

        if (!slot->owner_uid && !slot->failure && slot->deadline > d->f->now)
                return true;

        stay_for(d, update_of(pinned(d, *slot)), "Giving the slot a deadline");
        return false;
}

bool slot_release(Decision *d) {
        if (!d->next.attempt.slot_uid)
                return true;
        if (!have_source(d, &d->f->cluster.slot_source))
                return false;

        const Slot *slot = slot_held(d->f, &d->next.attempt);
        if (slot)
                stay_for(d, (Action){ .type = ACTION_DELETE_SLOT, .target = slot->uid, .slot = *slot },
                         "Freeing the slot");
        return !slot;
}

void slots_tend(Decision *d) {
        const Facts *f = d->f;
        const Record *r = &d->next;

        if (!f->cluster.slot_source.known)
                return;

        /* A claim is kept through a short look at the facts, and through nothing else. */
        const Slot *claim = r->state == STATE_WAITING && !d->reason ? own_claim(f) : NULL;

        FOREACH(slot, f->cluster.slots)
                if (streq(slot->uid, r->attempt.slot_uid)) {
                        if (r->state == STATE_FAILED && !slot->failure) {
                                Slot failed = { .name = slot->name, .uid = slot->uid, .failure = r->repair.setback };

                                want(d, update_of(failed));
                        }
                } else if (slot != claim && slot->owner_uid && streq(slot->node, f->cluster.node_name))
                        want(d, (Action){ .type = ACTION_DELETE_SLOT, .target = slot->uid, .slot = *slot });
}
