#include "core/repair/statistics.h"
#include "core/plan/pods.h"

void statistics_add_pod(Decision *d, const Pod *pod) {
        FOREACH(moved, d->next.tally.pods)
                if (streq(moved->uid, pod->uid))
                        return;
        APPEND(d->arena, d->next.tally.pods, { pod->uid, pod_object(d->arena, pod) });
}

void statistics_leave_state(Decision *d, const Record *before) {
        const Statistics *old = &d->next.tally;
        StateTime stay = { before->state, d->f->now - MIN(before->since, d->f->now) };
        Statistics tally = { .cause = old->cause, .remedy = old->remedy, .from = old->from, .to = old->to };

        /* Pods are listed when their eviction is asked for, which costs one write and not one for each. */
        FOREACH(moved, old->pods) {
                const Outcome *outcome = facts_outcome(d->f, ACTION_EVICT, moved->uid);

                if (!outcome || outcome->failures == 0)
                        APPEND(d->arena, tally.pods, *moved);
        }

        FOREACH(earlier, old->stays)
                if (earlier->state == stay.state)
                        stay.length += earlier->length;
                else
                        APPEND(d->arena, tally.stays, *earlier);
        if (stay.state != STATE_IDLE)
                APPEND(d->arena, tally.stays, stay);

        if (before->attempt.id) {
                tally.remedy = before->attempt.remedy;
                tally.from = before->attempt.from;
                tally.to = before->attempt.target;
        }

        d->next.tally = tally;
        if (d->next.last.serial != before->last.serial) {
                d->next.last.tally = tally;
                d->next.tally = (Statistics){ .cause = d->next.repair.id ? tally.cause : NULL };
        }
}
