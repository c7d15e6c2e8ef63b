#include "core/fleet/kubernetes/dry-run.h"
#include "core/plan/pods.h"

#define ANSWER_MAX_AGE USEC_PER_MINUTE

static Action dry_run_of(const Pod *pod) {
        return (Action){ .type = ACTION_TRY_EVICTION, .target = pod->uid, .pod = pod };
}

static bool has_recently_passed(const Decision *d, const Outcome *outcome) {
        if (!outcome || d->f->uptime >= outcome->time + ANSWER_MAX_AGE)
                return false;
        return outcome->status == STATUS_DONE || outcome->status == STATUS_DEFERRED;
}

static bool answer_matters(const Decision *d, const PodPlan *entry) {
        if (!pod_needs_dry_run(entry) || facts_outcome(d->f, ACTION_EVICT, entry->pod->uid))
                return false;

        /* Once others have gone, it only tells whether a virtual machine would migrate or be shut down. */
        return entry->migrates || d->next.attempt.stage != STAGE_DISTURBED;
}

Progress dry_runs_await(Decision *d) {
        Progress p = PROGRESS_DONE;

        if (d->goal.options.disable_eviction)
                return PROGRESS_DONE;

        FOREACH(entry, d->plan.pods) {
                const Outcome *outcome = facts_outcome(d->f, ACTION_TRY_EVICTION, entry->pod->uid);

                if (!answer_matters(d, entry) || has_recently_passed(d, outcome))
                        continue;

                want(d, dry_run_of(entry->pod));
                p = PROGRESS_WAITING;

                if (outcome && outcome->last_status == STATUS_FAILED && outcome->failures > 1)
                        wait_because(d, "Cannot try the eviction of %s: %s.", pod_object(d->arena, entry->pod),
                                     outcome->detail);
        }
        return p;
}

void dry_runs_sync(Decision *d) {
        FOREACH(entry, d->plan.pods) {
                if (!entry->held_by_dry_run)
                        continue;

                const Outcome *outcome = facts_outcome(d->f, ACTION_TRY_EVICTION, entry->pod->uid);
                if (has_recently_passed(d, outcome))
                        wake_at(d, outcome->time + ANSWER_MAX_AGE);
                else
                        want(d, dry_run_of(entry->pod));
        }
}
