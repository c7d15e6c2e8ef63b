#include "core/fleet/evict.h"
#include "core/plan/pods.h"
#include "core/repair/attempt.h"
#include "core/repair/statistics.h"
#include "core/repair/undo.h"

static bool needs_eviction(const PodPlan *entry, const Outcome *outcome) {
        if (entry->action != POD_EVICT || entry->pod->terminating)
                return false;
        if (!outcome || outcome->status == STATUS_RUNNING)
                return true;

        /* A pod that cannot start gets one try. */
        return outcome->status != STATUS_DONE && entry->turn != TURN_STUCK;
}

static void evict(Decision *d, const Pod *pod) {
        attempt_count(d);
        statistics_add_moved(d, pod->uid, pod_object(d->arena, pod));
        want(d, (Action){
                        .type = ACTION_EVICT,
                        .target = pod->uid,
                        .pod = pod,
                        .bypass_budgets = d->next.repair.options.disable_eviction,
                        .needs_record = true,
                });
}

static Progress wait_for_evictions(Decision *d) {
        if (d->plan.remedy == REMEDY_REBOOT)
                return wait_because(d, "Evicting all pods, for the reboot.");
        return wait_because(d, "Evicting the pods that use the driver.");
}

/* Evicts the pods of these turns side by side. Done when all of them have been accepted. */
static Progress evict_turns(Decision *d, Turn first, Turn last) {
        Progress p = PROGRESS_DONE;

        FOREACH(entry, d->plan.pods) {
                const Outcome *outcome = facts_outcome(d->f, ACTION_EVICT, entry->pod->uid);

                if (entry->turn < first || entry->turn > last || !needs_eviction(entry, outcome))
                        continue;

                evict(d, entry->pod);
                if (outcome && outcome->failures > 0 && entry->turn != TURN_STUCK)
                        p = wait_because(d, "Cannot evict %s: %s.", pod_object(d->arena, entry->pod), outcome->detail);
                else if (p == PROGRESS_DONE)
                        p = wait_for_evictions(d);
        }
        return p;
}

static Progress await_ends(Decision *d) {
        const Pod *first = NULL;
        size_t left = 0;

        FOREACH(entry, d->plan.pods) {
                if (entry->action != POD_EVICT || entry->turn == TURN_STUCK || entry->turn == TURN_LAST)
                        continue;
                if (!first)
                        first = entry->pod;
                left++;
        }

        if (left == 0)
                return PROGRESS_DONE;
        if (left == 1)
                return wait_because(d, "Waiting for pod %s to end.", pod_object(d->arena, first));

        wait_because(d, "Waiting for %zu pods to end, such as pod %s.", left, pod_object(d->arena, first));
        /* The Node is not written to for each pod that goes. */
        d->brief = "Waiting for the evicted pods to end.";
        return PROGRESS_WAITING;
}

Progress evict_workloads(Decision *d) {
        if (evict_turns(d, TURN_STUCK, TURN_BUDGETED) != PROGRESS_DONE)
                return PROGRESS_WAITING;
        if (evict_turns(d, TURN_REST, TURN_REST) != PROGRESS_DONE)
                return PROGRESS_WAITING;
        return await_ends(d);
}

Progress evict_daemon_sets(Decision *d) {
        FOREACH(entry, d->plan.pods)
                if (entry->action == POD_EVICT && entry->turn == TURN_LAST)
                        undo_add(d->arena, &d->next,
                                 (Undo){ .kind = UNDO_DAEMON_SET, .target = entry->pod->controller_uid });

        return evict_turns(d, TURN_LAST, TURN_LAST);
}
