#include "core/fleet/cordon.h"
#include "core/fleet/slots.h"
#include "core/plan/pods.h"
#include "core/repair/statistics.h"
#include "core/repair/steps.h"

static bool evict(Decision *d, const PodPlan *entry) {
        const Outcome *outcome = facts_outcome(d->f, ACTION_EVICT, entry->pod->uid);

        if (entry->pod->terminating || (outcome && outcome->status == STATUS_DONE))
                return true;
        if (entry->turn == TURN_STUCK && outcome && outcome->status != STATUS_RUNNING)
                return true;

        attempt_count(d);
        statistics_add_pod(d, entry->pod);
        want(d, (Action){ .type = ACTION_EVICT,
                          .target = entry->pod->uid,
                          .pod = entry->pod,
                          .bypass_budgets = d->next.repair.options.disable_eviction,
                          .needs_record = true });
        return false;
}

/* Evicts the pods of these turns side by side. True when all of them have been accepted. */
static bool evict_turns(Decision *d, const Plan *plan, Turn first, Turn last) {
        bool accepted = true;

        FOREACH(entry, plan->pods) {
                if (entry->action != POD_EVICT || entry->turn < first || entry->turn > last || evict(d, entry))
                        continue;

                const Outcome *outcome = facts_outcome(d->f, ACTION_EVICT, entry->pod->uid);
                if (outcome && outcome->failures > 0 && entry->turn != TURN_STUCK)
                        stay(d, "Cannot evict %s: %s.", pod_object(d->arena, entry->pod), outcome->detail);
                else if (accepted)
                        stay(d, plan->remedy == REMEDY_REBOOT ? "Evicting all pods, for the reboot." :
                                                                "Evicting the pods that use the driver.");
                accepted = false;
        }
        return accepted;
}

static bool drain_pods(Decision *d, const Plan *plan) {
        if (!evict_turns(d, plan, TURN_STUCK, TURN_BUDGETED) || !evict_turns(d, plan, TURN_REST, TURN_REST))
                return false;

        const Pod *first = NULL;
        size_t left = 0;

        FOREACH(entry, plan->pods)
                if (entry->action == POD_EVICT && (entry->turn == TURN_BUDGETED || entry->turn == TURN_REST) &&
                    left++ == 0)
                        first = entry->pod;

        if (left > 1) {
                stay(d, "Waiting for %zu pods to end, such as pod %s.", left, pod_object(d->arena, first));
                /* The Node is not written to for each pod that goes. */
                d->brief = "Waiting for the evicted pods to end.";
        } else if (first)
                stay(d, "Waiting for pod %s to end.", pod_object(d->arena, first));
        return left == 0;
}

static bool stop(Decision *d, ActionType type, const char *target, const char *name) {
        stay_for(d, (Action){ .type = type, .target = target, .needs_record = true },
                 arena_printf(d->arena, "Stopping %s", name));
        return false;
}

static bool stop_containers(Decision *d, const Plan *plan) {
        const Stop *first = plan->containers.items;

        if (!first)
                return true;

        attempt_count(d);
        undo_add(d->arena, &d->next, (Undo){ .kind = UNDO_CONTAINER, .target = first->id, .previous = first->name });
        return stop(d, ACTION_STOP_CONTAINER, first->id, arena_printf(d->arena, "container %s", first->name));
}

static bool end_processes(Decision *d, const Plan *plan) {
        if (plan->processes.n == 0)
                return true;

        attempt_count(d);
        return stop(d, ACTION_END_PROCESS, plan->processes.items[0].id, plan->processes.items[0].name);
}

static bool stop_units(Decision *d, const Plan *plan) {
        if (plan->units.n == 0)
                return true;

        /* All are listed before the first is stopped, since systemd may take others down with it. */
        FOREACH(name, plan->units) {
                bool service = value_of(&driver_services, *name) >= 0;

                undo_add(d->arena, &d->next, (Undo){ .kind = service ? UNDO_SERVICE : UNDO_UNIT, .target = *name });
                if (!service)
                        attempt_count(d);
        }
        return stop(d, ACTION_STOP_UNIT, plan->units.items[0], plan->units.items[0]);
}

static bool quiesce(Decision *d, const Plan *plan) {
        bool pauses = d->next.attempt.node_uid && plan->remedy == REMEDY_RELOAD;

        return drain_pods(d, plan) && (!pauses || operands_pause(d, plan)) && stop_containers(d, plan) &&
               end_processes(d, plan) && stop_units(d, plan);
}

static bool evict_daemons(Decision *d, const Plan *plan) {
        FOREACH(entry, plan->pods)
                if (entry->action == POD_EVICT && entry->turn == TURN_LAST)
                        undo_add(d->arena, &d->next,
                                 (Undo){ .kind = UNDO_DAEMON_SET, .target = entry->pod->controller_uid });
        return evict_turns(d, plan, TURN_LAST, TURN_LAST);
}

bool clear_driver(Decision *d, const Plan *plan, OperationType task) {
        /* The slot comes before the DaemonSets: once their pods go, we race their replacements. */
        if (!quiesce(d, plan) || (d->next.attempt.node_uid && !slot_pin(d)) ||
            (task != OPERATION_UPGRADE && !evict_daemons(d, plan)))
                return false;

        const User *user = user_in_the_way(d->f, task);
        if (!user && d->f->usage->unreadable.n == 0)
                return true;

        if (user)
                stay(d, "Waiting for the last users to go: %s.", user_describe(d->arena, user));
        poll_usage(d, 250 * USEC_PER_MSEC);
        return false;
}

static State drain(Decision *d, const Plan *plan) {
        return drain_pods(d, plan) ? STATE_QUIESCING : looking(d);
}

State step_draining(Decision *d) {
        return attempt_advance(d, drain);
}

static State quiesce_for_change(Decision *d, const Plan *plan) {
        if (!quiesce(d, plan))
                return looking(d);
        return plan->upgrade ? STATE_UPGRADING : plan->remedy == REMEDY_REBOOT ? STATE_REBOOTING : STATE_RELOADING;
}

State step_quiescing(Decision *d) {
        return attempt_advance(d, quiesce_for_change);
}
