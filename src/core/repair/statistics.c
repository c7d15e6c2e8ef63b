#include "core/repair/statistics.h"

bool statistics_add_moved(Decision *d, const char *uid, const char *name) {
        FOREACH(moved, d->next.statistics.pods)
                if (streq(moved->uid, uid))
                        return false;
        APPEND(d->arena, d->next.statistics.pods, { uid, name });
        return true;
}

/* These two make new lists, since the saved record shares the old ones. */

static void drop_refused_evictions(Decision *d) {
        Statistics kept = {};

        FOREACH(moved, d->next.statistics.pods) {
                const Outcome *outcome = facts_outcome(d->f, ACTION_EVICT, moved->uid);

                if (!outcome || outcome->failures == 0)
                        APPEND(d->arena, kept.pods, *moved);
        }
        d->next.statistics.pods = kept.pods;
}

static void add_state_time(Decision *d, StateTime time) {
        Statistics summed = {};

        FOREACH(earlier, d->next.statistics.stays)
                if (earlier->state == time.state)
                        time.length += earlier->length;
                else
                        APPEND(d->arena, summed.stays, *earlier);

        if (time.state != STATE_IDLE)
                APPEND(d->arena, summed.stays, time);
        d->next.statistics.stays = summed.stays;
}

void statistics_leave_state(Decision *d, const Record *before) {
        Record *r = &d->next;
        usec_t length = d->f->now - MIN(before->since, d->f->now);

        drop_refused_evictions(d);
        add_state_time(d, (StateTime){ before->state, length });

        if (before->attempt.id) {
                r->statistics.remedy = before->attempt.remedy;
                r->statistics.from = before->attempt.from;
                r->statistics.to = before->attempt.target;
        }

        if (r->last.serial == before->last.serial)
                return;

        r->last.statistics = r->statistics;
        r->statistics = (Statistics){};
        /* The next attempt of the same repair has the same cause. */
        if (r->repair.id)
                r->statistics.cause = r->last.statistics.cause;
}
