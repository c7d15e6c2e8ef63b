#include "core/upgrade/rollout.h"
#include "core/plan/canaries.h"
#include "core/upgrade/fleet-rejections.h"
#include "core/upgrade/soak.h"
#include "core/upgrade/waves.h"

static const Rejection *find_untold(const Record *record) {
        FOREACH(rejection, record->rejections)
                if (rejection->for_fleet && !rejection->fleet_id)
                        return rejection;
        return NULL;
}

bool rollout_is_needed(const Settings *settings, const Record *record) {
        return settings->upgrades == UPGRADES_GATE || record->soak.state != SOAK_NONE || find_untold(record);
}

static bool rollout_is_readable(const Facts *f) {
        return f->cluster.rollout_source.known && !f->cluster.rollout.damage;
}

static void listen(Decision *d) {
        if (rollout_is_readable(d->f))
                rejections_follow_fleet(d);
}

/* The write itself is made by tend(). */
static Progress wait_for_write(Decision *d, const char *what) {
        const Outcome *outcome = facts_outcome(d->f, ACTION_WRITE_ROLLOUT, NULL);

        if (d->f->cluster.rollout.damage)
                return wait_blocked(d, BLOCKER_ROLLOUT_DAMAGED, SLOT_NAMESPACE "/" ROLLOUT_NAME,
                                    "%s is not possible. %s", what, d->f->cluster.rollout.damage);
        return wait_for_outcome(d, outcome, what);
}

static bool plan_is_rolled_out(const Decision *d) {
        return d->plan.upgrade && !d->plan.rollback && upgrade_is_rolled_out(d->f);
}

/* The plan has no blocker, so the wave has passed, or has a seat for this node. */
static Progress acquire(Decision *d) {
        const Facts *f = d->f;

        if (!plan_is_rolled_out(d))
                return PROGRESS_DONE;

        const Wave *wave = own_wave(f, d->goal.name);

        d->is_ready = true;
        if (f->settings.canaries == 0 || wave_has_passed(wave))
                return PROGRESS_DONE;
        if (wave && wave_find_canary(wave, f->cluster.node_name))
                return PROGRESS_DONE;
        return wait_for_write(d, arena_printf(d->arena, "Becoming a canary of driver %s", d->goal.name));
}

static void enlist(Decision *d) {
        Attempt *attempt = &d->next.attempt;

        if (!plan_is_rolled_out(d))
                return;

        const Wave *wave = own_wave(d->f, d->goal.name);

        attempt->wave.version = d->goal.name;
        attempt->wave.canary = node_is_canary(d->f, d->goal.name);
        attempt->wave.width = wave ? wave->width : 0;
}

static const char *loss(const Decision *d) {
        const Attempt *attempt = &d->next.attempt;

        if (!attempt->wave.version || !options_take_pending(d->goal.options))
                return NULL;
        if (streq(d->goal.name, attempt->wave.version))
                return NULL;

        return arena_printf(d->arena, "Driver %s is on offer now in place of %s, and has its own rollout.",
                            d->goal.name, attempt->wave.version);
}

/* The next node takes the slot, and must find the rejection there. */
static Progress release(Decision *d) {
        const Attempt *attempt = &d->next.attempt;
        const Rejection *untold = find_untold(&d->next);

        if (!untold || !attempt->slot.uid || attempt->result == RESULT_CANCELLED)
                return PROGRESS_DONE;
        if (await_source(d, &d->f->cluster.rollout_source) != PROGRESS_DONE)
                return PROGRESS_WAITING;

        return wait_for_write(d, arena_printf(d->arena, "Rejecting driver %s for the fleet", untold->version));
}

static const char *blocker(Arena *arena, const Facts *f, const Record *r) {
        const ClusterFacts *c = &f->cluster;

        if (!r->attempt.node.uid || r->attempt.operation.type != OPERATION_UPGRADE)
                return NULL;
        if (!c->rollout_source.known)
                return or_else(c->rollout_source.error, "the cluster could not be read");
        if (c->rollout.damage)
                return "the ConfigMap " SLOT_NAMESPACE "/" ROLLOUT_NAME " cannot be read";
        if (!upgrade_is_rolled_out(f))
                return NULL;

        const char *names[] = { r->attempt.target, f->driver->pending.revision };
        FOREACH_ELEMENT(name, names)
                if (rejection_in_force(&c->rollout, r, *name))
                        return arena_printf(arena, "driver %s has been rejected in the fleet", *name);
        return NULL;
}

/* All edits are one write, so a canary that has failed gives up its seat only together with its rejection. */
static void write_edits(Decision *d) {
        const Rollout *current = &d->f->cluster.rollout;

        if (!rollout_is_readable(d->f) || d->next.attempt.lost)
                return;

        Rollout next = *current;
        rejections_tell_fleet(d, &next);
        waves_edit(d, &next);

        /* Each edit makes a new list. */
        if (next.rejections.items == current->rejections.items && next.waves.items == current->waves.items)
                return;

        /* And one may undo another. */
        const char *text = rollout_format(d->arena, &next);
        if (!streq(text, rollout_format(d->arena, current)))
                want(d, (Action){ .type = ACTION_WRITE_ROLLOUT, .rollout = { text, current->revision } });
}

static void reconcile(Decision *d) {
        write_edits(d);
        soak_explain(d);
}

const Coordinator rollout_coordinator = {
        .listen = listen,
        .acquire = acquire,
        .enlist = enlist,
        .loss = loss,
        .release = release,
        .blocker = blocker,
        .reconcile = reconcile,
};
