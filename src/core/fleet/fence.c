#include "core/fleet/fence.h"
#include "core/fleet/kubernetes/node.h"
#include "core/repair/steps.h"

static bool is_allowed(const Decision *d) {
        return d->f->settings.fence && !d->next.fence_lifted;
}

static Verdict verdict_of(const Facts *f) {
        return f->diagnosis ? f->diagnosis->verdict : VERDICT_UNKNOWN;
}

static bool driver_works(const Facts *f) {
        return verdict_of(f) == VERDICT_OK || verdict_of(f) == VERDICT_ABSENT;
}

bool fence_stays(const Decision *d) {
        return is_allowed(d) && d->next.attempt.result == RESULT_BACKED_OUT && verdict_of(d->f) != VERDICT_OK;
}

bool fence_is_called_for(const Decision *d) {
        return is_allowed(d) && verdict_is_failing(verdict_of(d->f));
}

static bool is_wanted(const Decision *d) {
        return fence_is_called_for(d) && d->f->cluster.policy;
}

bool fence_is_over(const Decision *d) {
        if (d->next.fence_lifted)
                return true;
        if (!d->f->settings.fence && settings_are_complete(d->f))
                return true;

        /* In the middle of a repair, a driver that seems to work has yet to be validated. */
        return driver_works(d->f) && !d->next.attempt.id;
}

static void put_up(Decision *d) {
        d->next.fenced = true;
        d->patch_needs_record = true;
        d->patch.unschedulable = ANSWER_YES;
        edit_annotation(d, ANNOTATION_CORDON, CORDON_FENCE);
}

static void lift(Decision *d, const Node *node) {
        if (node->unschedulable && node_is_held(node)) {
                edit_annotation(d, ANNOTATION_CORDON, CORDON_HOLD);
                return;
        }

        d->patch.unschedulable = ANSWER_NO;
        edit_annotation(d, ANNOTATION_CORDON, NULL);
}

static bool attempt_has_cordon(const Attempt *attempt) {
        return attempt->node.uid && !step_is_current(attempt, STEP_LIFT_FENCE);
}

void fence_sync(Decision *d) {
        const Node *node = d->f->cluster.node;
        Record *r = &d->next;

        if (driver_works(d->f) && r->state == STATE_IDLE)
                r->fence_lifted = false;
        if (!node || attempt_has_cordon(&r->attempt))
                return;

        bool was_fenced = r->fenced;
        r->fenced = streq(label_get(node->annotations, ANNOTATION_CORDON), CORDON_FENCE);

        if (r->fenced) {
                /* A person has uncordoned it. */
                if (!node->unschedulable)
                        r->fence_lifted = true;
                if (fence_is_over(d))
                        lift(d, node);
                return;
        }

        /* A cancel waits for this. */
        if (was_fenced && r->fence_lifted)
                wake_at(d, d->f->uptime);
        if (is_wanted(d) && !node->unschedulable)
                put_up(d);
}

static Blocker blocker_of_hold(const Decision *d) {
        const char *name = d->f->cluster.node_name;
        Blocker blocker =
                blocker_make(BLOCKER_HOLD, name, "The node stays cordoned while it has the label " LABEL_HOLD ".");

        blocker.advice = arena_printf(d->arena, "To give it back: kubectl label node %s " LABEL_HOLD "-", name);
        return blocker;
}

void hold_sync(Decision *d) {
        const Node *node = d->f->cluster.node;

        if (!node || attempt_has_cordon(&d->next.attempt) || d->next.fenced)
                return;
        if (!streq(label_get(node->annotations, ANNOTATION_CORDON), CORDON_HOLD))
                return;

        if (node->unschedulable && node_is_held(node)) {
                if (streq(d->reason, ""))
                        wait_for_blocker(d, blocker_of_hold(d));
        } else if (is_wanted(d))
                put_up(d);
        else
                lift(d, node);
}
