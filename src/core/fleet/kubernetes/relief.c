#include "core/fleet/kubernetes/relief.h"

/* The replacement may land here again, or on a node that is no better. */
#define FIRST_PAUSE (2 * USEC_PER_SEC)
#define LONGEST_PAUSE (10 * USEC_PER_MINUTE)

/* The budget that would have room if this pod could run, or NULL. */
static const Budget *budget_used_up_by(const Facts *f, const Pod *pod) {
        if (pod->kind != POD_CONTROLLED || pod->terminating)
                return NULL;
        if (!pod->failing && !pod->pending)
                return NULL;

        FOREACH(budget, f->cluster.budgets)
                if (budget->allowed == 0 && budget->expected > budget->desired && budget_covers(budget, pod))
                        return budget;
        return NULL;
}

static bool has_candidate(const Facts *f) {
        FOREACH(pod, f->cluster.pods)
                if (pod->gpu_request && budget_used_up_by(f, pod))
                        return true;
        return false;
}

static bool waits_broken(const Decision *d) {
        if (d->next.state != STATE_WAITING || d->next.paused)
                return false;
        return remedy_disturbs(d->goal.remedy) && verdict_is_failing(d->f->diagnosis->verdict);
}

static usec_t next_relief(const Record *r) {
        return MAX(r->entered, r->cache.relieved_at) + back_off(r->cache.reliefs + 1, FIRST_PAUSE, LONGEST_PAUSE);
}

static bool is_forbidden(const Plan *plan) {
        FOREACH(blocker, plan->blockers)
                if (blocker_traits(blocker)->forbids_relief)
                        return true;
        return false;
}

/* Returns whether there was any. */
static bool evict_stuck_pods(Decision *d, const Plan *plan) {
        bool evicted = false;

        FOREACH(entry, plan->pods) {
                const Budget *budget = budget_used_up_by(d->f, entry->pod);

                if (!budget || entry->action != POD_EVICT || entry->turn != TURN_STUCK)
                        continue;

                const char *why = arena_printf(d->arena,
                                               "Evicted because it cannot start on this node's NVIDIA driver, and "
                                               "meanwhile uses up the disruption budget %s.",
                                               budget->name);
                want(d, (Action){ .type = ACTION_EVICT, .target = entry->pod->uid, .pod = entry->pod, .why = why });
                evicted = true;
        }
        return evicted;
}

void relief_sync(Decision *d) {
        Cache *cache = &d->next.cache;

        if (!waits_broken(d) || !has_candidate(d->f))
                return;
        if (await_uptime(d, next_relief(&d->next)) != PROGRESS_DONE)
                return;
        if (await_usage(d) != PROGRESS_DONE)
                return;

        /* What a request allows is for the attempt, so every protection holds here. */
        Plan plan = plan_make(d->arena, d->f, REMEDY_RELOAD, (Options){ .now = d->goal.options.now });
        if (is_forbidden(&plan) || !evict_stuck_pods(d, &plan))
                return;

        cache->relieved_at = d->f->uptime;
        cache->reliefs++;
        wake_at(d, next_relief(&d->next));
}
