#include <inttypes.h>

#include "core/fleet/slots.h"

/* A node that has had to wait claims after a random delay, which twice as many nodes draw for each step that it is
 * longer. So only a few are ever within a round trip of the first, whether two nodes wait or five thousand. */
#define SPREAD_STEP (125 * USEC_PER_MSEC)
#define SPREAD_STEPS 12
#define DELAY_PER_DOUBLING_OF_PODS (500 * USEC_PER_MSEC)
#define POOL_SIZE_MAX_AGE USEC_PER_HOUR
/* Beyond the two ValidateTimeout= of a repair, for the reload or the reboot itself. */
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
        /* A label's value may have what a name may not. Two pools with one stem only share their indexes. */
        const char *stem =
                strings_join(d->arena, text_split(d->arena, text_lower(d->arena, d->f->settings.pool), "_."), "-");
        size_t n = d->f->cluster.slots.n, index = 0;
        bool *taken = arena_alloc(d->arena, n + 1);

        FOREACH(slot, d->f->cluster.slots) {
                const char *number = startswith(startswith(slot->name, stem), "-");
                uint64_t other;

                if (parse_number(number, &other) >= 0 && other < n)
                        taken[other] = true;
        }

        while (taken[index])
                index++;
        return arena_printf(d->arena, "%s-%zu", stem, index);
}

/* The default pool is only the nodes that run this service: 10% of a cluster could be all of its GPUs. */
static const char *pool_selector(Decision *d) {
        const Settings *s = &d->f->settings;

        if (!s->pool_label)
                return LABEL_STATE;
        if (!label_get(d->f->cluster.node->labels, s->pool_label))
                return arena_printf(d->arena, LABEL_STATE ",!%s", s->pool_label);
        return arena_printf(d->arena, "%s=%s", s->pool_label, label_get(d->f->cluster.node->labels, s->pool_label));
}

static bool have_pool_size(Decision *d, const Slot *claim, uint64_t *ret) {
        const Facts *f = d->f;
        const char *selector = pool_selector(d);
        const Outcome *count = facts_outcome(f, ACTION_COUNT_NODES, selector);

        if (count && count->status == STATUS_DONE && parse_number(count->detail, ret) >= 0 &&
            (claim ? count->time > facts_outcome(f, ACTION_CLAIM_SLOT, NULL)->time :
                     !reached(d, count->time + POOL_SIZE_MAX_AGE)))
                return true;

        want(d, (Action){ .type = ACTION_COUNT_NODES, .target = selector });
        if (count && count->failures > 1)
                stay(d, "Cannot count the nodes of the pool: %s.", count->detail);
        return false;
}

static const char *some_of(Arena *arena, Strings names) {
        const char *first = strings_join(arena, (Strings){ names.items, MIN(names.n, 5) }, ", ");

        return names.n > 5 ? arena_printf(arena, "%s and %zu more", first, names.n - 5) : first;
}

/* Whether there is room for this node beside all slots but its own claim. */
static bool has_room(Decision *d, const Slot *claim) {
        const Facts *f = d->f;
        Limit limit = f->settings.max_unavailable;
        Strings holders = {}, failed = {};
        uint64_t size = 0;

        FOREACH(slot, f->cluster.slots) {
                if (slot == claim)
                        continue;
                if (streq(slot->pool, f->settings.pool))
                        APPEND(d->arena, holders, slot->node);
                if (slot_has_failed(slot, f->now))
                        APPEND(d->arena, failed, slot->node);
                else if (slot->deadline > 0)
                        wake_on(d, slot->deadline);
        }

        if (failed.n >= f->settings.halt_after_failures)
                stay(d,
                     "The rollout has halted, since the repair of %s failed or never ended. Run lockstepctl retry or "
                     "cancel there, or for a node that is gone: lockstepctl fleet release NODE",
                     some_of(d->arena, failed));
        else if (limit.percent && holders.n > 0 && !have_pool_size(d, claim, &size))
                return false;
        else if (holders.n >= limit_for(limit, size)) {
                const char *wait = arena_printf(d->arena, "Waiting for a slot: MaxUnavailable=%" PRIu64 "%s is used up",
                                                limit.number, limit.percent ? "%" : "");

                stay(d, "%s by %s.", wait, some_of(d->arena, holders));
                /* With the names, every waiting Node would be written to at every hand-off. */
                d->brief = arena_printf(d->arena, "%s. lockstepctl fleet shows by whom.", wait);
        } else
                return true;

        d->next.memo.held_up = d->next.memo.queued = true;
        d->next.memo.claim_at = 0;
        return false;
}

/* The binary logarithm, times the step, in straight lines between the powers of two. */
static usec_t steps_of(uint64_t n, usec_t step) {
        unsigned whole = 63 - (unsigned) __builtin_clzll(n);

        return whole * step + ((n - (UINT64_C(1) << whole)) * step >> whole);
}

/* Those with least to evict go first, which gives a fleet that broke all at once somewhere to move its pods. */
static usec_t claim_delay(const Facts *f) {
        usec_t delay = steps_of(1 + (text_hash(f->fresh_id) >> 16) % (1U << SPREAD_STEPS), SPREAD_STEP);
        uint64_t pods = 0;

        FOREACH(pod, f->cluster.pods)
                pods += pod->gpu_request && pod->kind != POD_DAEMON_SET && !pod->finished && !pod->failing &&
                        !pod->pending;
        return pods == 0 ? delay : delay + SPREAD_STEPS * SPREAD_STEP + steps_of(pods, DELAY_PER_DOUBLING_OF_PODS);
}

static bool is_our_turn(Decision *d) {
        Memo *memo = &d->next.memo;

        /* Somebody got in first, and the delay that we drew is by now the same as that of many. */
        if (memo->claim_at == 0 || d->f->cluster.slots.n > memo->slots_seen)
                memo->claim_at = d->f->uptime + claim_delay(d->f);
        memo->slots_seen = d->f->cluster.slots.n;
        return !memo->held_up || reached(d, memo->claim_at);
}

/* The slot that this process was told it had created. Any other is never adopted: a delete may be on its way. */
static const Slot *own_claim(const Facts *f) {
        const Outcome *claim = facts_outcome(f, ACTION_CLAIM_SLOT, NULL);

        if (!claim || claim->status != STATUS_DONE || facts_outcome(f, ACTION_DELETE_SLOT, claim->detail))
                return NULL;
        return slot_by_uid(f, claim->detail);
}

bool slot_await_turn(Decision *d) {
        const ClusterFacts *c = &d->f->cluster;

        /* The plan has words for all that is out of the ordinary. */
        if (!c->node || !c->policy || !c->slot_source.known || d->f->settings.error ||
            label_get(c->policy->data, "paused") || own_claim(d->f))
                return true;
        return has_room(d, NULL) && is_our_turn(d);
}

bool slot_acquire(Decision *d, const Slot **ret) {
        const ClusterFacts *c = &d->f->cluster;
        const Slot *claim = own_claim(d->f);
        const char *pool = d->f->settings.pool;

        /* A claim makes the policy and the slots unknown, so this count is from after it. */
        if (!has_room(d, claim))
                return false;

        if (claim && streq(claim->owner_uid, c->node->uid) && streq(claim->pool, pool)) {
                *ret = claim;
                return true;
        }

        if (claim)
                stay(d, "Giving up a slot that was taken for another pool or Node.");
        else if (is_our_turn(d)) {
                d->next.memo.held_up |= facts_outcome(d->f, ACTION_CLAIM_SLOT, NULL) != NULL;
                stay_for(d,
                         (Action){ .type = ACTION_CLAIM_SLOT,
                                   .slot = { .name = lowest_free_name(d),
                                             .pool = pool,
                                             .node = c->node_name,
                                             .owner_uid = c->node->uid },
                                   .repair_id = d->next.repair.id },
                         "Taking a slot");
        }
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

        if (!slot->owner_uid && !slot->failure && slot->deadline > d->f->now + DEADLINE_MARGIN / 2) {
                wake_on(d, slot->deadline - DEADLINE_MARGIN / 2);
                return true;
        }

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

        /* Until a lost record has been rebuilt, our own slot looks like a stray one. */
        if (!f->cluster.slot_source.known || r->attempt.lost)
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
