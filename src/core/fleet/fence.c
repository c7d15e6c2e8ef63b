#include "core/fleet/fence.h"

static bool is_allowed(const Decision *d) {
        return d->f->settings.fence && !d->next.fence_lifted;
}

bool fence_stays(const Decision *d) {
        return is_allowed(d) && d->next.attempt.ending == RESULT_BACKED_OUT &&
               (!d->f->diagnosis || d->f->diagnosis->verdict != VERDICT_OK);
}

static bool is_wanted(const Decision *d) {
        const Facts *f = d->f;

        return is_allowed(d) && f->diagnosis && verdict_is_failing(f->diagnosis->verdict) && f->cluster.policy;
}

static void put_up(Decision *d) {
        d->next.fenced = d->patch_needs_record = true;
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

void fence_tend(Decision *d) {
        const Facts *f = d->f;
        const Node *node = f->cluster.node;
        Record *r = &d->next;
        Verdict verdict = f->diagnosis ? f->diagnosis->verdict : VERDICT_UNKNOWN;
        bool works = verdict == VERDICT_OK || verdict == VERDICT_ABSENT;

        if (works && r->state == STATE_IDLE)
                r->fence_lifted = false;
        if (!node || r->attempt.node_uid)
                return;

        const char *mark = label_get(node->annotations, ANNOTATION_CORDON);
        /* A cancel waits for this. */
        if (TAKE(r->fenced, streq(mark, CORDON_FENCE)) && !r->fenced && r->fence_lifted)
                wake_at(d, f->uptime);

        if (r->fenced) {
                /* A person has uncordoned it. */
                r->fence_lifted |= !node->unschedulable;

                /* In the middle of a repair, a driver that seems to work has yet to be validated. */
                if (r->fence_lifted || (works && !r->attempt.id) || (!f->settings.fence && settings_are_whole(f)))
                        lift(d, node);
        } else if (is_wanted(d) && !node->unschedulable)
                put_up(d);
}

void hold_tend(Decision *d) {
        const Node *node = d->f->cluster.node;

        if (!node || d->next.attempt.node_uid || d->next.fenced)
                return;
        if (!streq(label_get(node->annotations, ANNOTATION_CORDON), CORDON_HOLD))
                return;

        if (node->unschedulable && node_is_held(node)) {
                if (streq(d->reason, ""))
                        stay(d,
                             "The node stays cordoned while it has the label " LABEL_HOLD ". To give it back: "
                             "kubectl label node %s " LABEL_HOLD "-",
                             d->f->cluster.node_name);
        } else if (is_wanted(d))
                put_up(d);
        else
                lift(d, node);
}
