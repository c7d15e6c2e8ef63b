#include "core/cordon.h"
#include "core/pods.h"
#include "core/slots.h"
#include "core/steps.h"

#define ORDER_PAUSE (2 * USEC_PER_SEC)

/* One part of getting everybody off the driver. True when it is done; otherwise it has named the wait. */
typedef bool (*Part)(Decision *d, const Plan *plan);

static bool evict(Decision *d, const PodPlan *entry) {
        const Outcome *outcome = facts_outcome(d->f, ACTION_EVICT, entry->pod->uid);

        if (entry->pod->terminating || (outcome && outcome->status == STATUS_DONE))
                return true;
        if (entry->turn == TURN_STUCK && outcome && outcome->status != STATUS_RUNNING)
                return true;

        attempt_count(d);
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
                        stay(d, "Evicting the pods that use the driver.");
                accepted = false;
        }
        return accepted;
}

static bool drain_pods(Decision *d, const Plan *plan) {
        if (!evict_turns(d, plan, TURN_STUCK, TURN_BUDGETED) || !evict_turns(d, plan, TURN_REST, TURN_REST))
                return false;

        FOREACH(entry, plan->pods)
                if (entry->action == POD_EVICT && (entry->turn == TURN_BUDGETED || entry->turn == TURN_REST)) {
                        stay(d, "Waiting for pod %s to end.", pod_object(d->arena, entry->pod));
                        return false;
                }
        return true;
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

        stay_for(d, (Action){ .type = ACTION_STOP_UNIT, .target = plan->units.items[0], .needs_record = true },
                 arena_printf(d->arena, "Stopping %s", plan->units.items[0]));
        return false;
}

static bool quiesce(Decision *d, const Plan *plan) {
        return drain_pods(d, plan) && (!d->next.attempt.node_uid || operands_pause(d, plan)) && stop_units(d, plan);
}

static bool clear_driver(Decision *d, const Plan *plan) {
        const Usage *usage = d->f->usage;

        /* The slot comes before the DaemonSets: once their pods go, we race their replacements. */
        if (!quiesce(d, plan) || (d->next.attempt.node_uid && !slot_pin(d)))
                return false;

        FOREACH(entry, plan->pods)
                if (entry->action == POD_EVICT && entry->turn == TURN_LAST)
                        undo_add(d->arena, &d->next,
                                 (Undo){ .kind = UNDO_DAEMON_SET, .target = entry->pod->controller_uid });
        if (!evict_turns(d, plan, TURN_LAST, TURN_LAST))
                return false;

        if (driver_in_use(usage) == ANSWER_NO)
                return true;

        if (usage->users.n > 0)
                stay(d, "Waiting for the last users to go: %s.", user_describe(d->arena, usage->users.items));
        return false;
}

/* What has come in the way since the plan was made. */
static const Blocker *new_obstacle(const Decision *d, const Plan *plan) {
        FOREACH(blocker, plan->blockers) {
                bool binds_only_a_start = matches(blocker->code, "configuration fleet-paused");

                if (!binds_only_a_start && !(d->next.attempt.counted && streq(blocker->code, "hold")))
                        return blocker;
        }
        return NULL;
}

static bool is_passing(const Decision *d, const Blocker *blocker) {
        /* With nobody disturbed yet, backing out costs nothing, and frees the slot for a node that can use it. */
        return d->next.attempt.counted || d->next.attempt.taken_apart ||
               matches(blocker->code, "cluster-unreadable " BLOCKER_ENDED_POD) ||
               (d->next.state == STATE_RELOADING && streq(blocker->code, "process"));
}

static bool have_cluster(Decision *d) {
        const ClusterFacts *c = &d->f->cluster;

        return have_node(d) && have_source(d, &c->slot_source) && have_source(d, &c->policy_source) &&
               have_source(d, &c->pod_source) && have_source(d, &c->budget_source);
}

/* Checks that the attempt still makes sense, then runs the part. Returns `done` when that is done. */
static State advance(Decision *d, Part part, State done) {
        const Facts *f = d->f;
        Attempt *attempt = &d->next.attempt;

        if (!have_driver(d))
                return looking(d);
        if (f->diagnosis->verdict == VERDICT_UNKNOWN)
                return stay(d, "%s", diagnosis_explain(d->arena, f->diagnosis));

        /* A person or a reboot got there first. */
        if (!f->driver->loaded || streq(f->driver->loaded, f->diagnosis->versions.libraries))
                return STATE_VALIDATING;
        if (f->diagnosis->remedy != REMEDY_RELOAD)
                return back_out(d, "A reload would no longer help. %s", diagnosis_explain(d->arena, f->diagnosis));
        attempt->target = f->diagnosis->versions.libraries;

        if (attempt->node_uid) {
                if (!have_cluster(d))
                        return looking(d);
                if (!attempt_node(f, attempt))
                        return back_out(d, "The Node was deleted or has registered anew.");
                if (!slot_held(f, attempt))
                        return back_out(d, "The slot %s was deleted.", attempt->slot_name);
                /* The record may be behind, if the disk was full while the attempt was being undone. */
                if (f->started > d->next.entered && !f->cluster.node->unschedulable)
                        return back_out(d, "The service was restarted, and found no cordon.");
                if (!cordon_ensure(d))
                        return looking(d);
        } else if (f->in_cluster == ANSWER_YES)
                return back_out(d, "The host has become a Kubernetes node.");

        if (!have_usage(d))
                return looking(d);

        Options options = d->next.repair.options;
        /* The API server guards what is left of them. */
        options.budgets_spent = attempt->counted;

        Plan plan = plan_make(d->arena, f, REMEDY_RELOAD, options);
        if (!blockers_are_confirmed(d, &plan))
                return looking(d);

        const Blocker *obstacle = new_obstacle(d, &plan);
        if (obstacle && !is_passing(d, obstacle))
                return back_out(d, "%s", obstacle->message);

        if (obstacle) {
                APPEND(d->arena, d->blockers, *obstacle);
                stay(d, "%s", blocker_explain(d->arena, obstacle));
        } else if (part(d, &plan))
                return done;

        if (obstacle || d->next.state == STATE_RELOADING) {
                usec_t due = f->usage_seen + poll_interval(d, 250 * USEC_PER_MSEC);

                if (f->uptime >= due)
                        want(d, (Action){ .type = ACTION_OBSERVE_USAGE });
                else
                        wake_at(d, due);
        }
        return looking(d);
}

static State within_timeout(Decision *d, State next) {
        usec_t timeout = d->f->settings.drain_timeout;

        /* Only once the wait has a name, unless it never gets one. */
        if (next != d->next.state || d->next.attempt.order || !expired(d, timeout) ||
            (!d->reason && !expired(d, timeout + USEC_PER_MINUTE)))
                return next;

        return back_out(d, "The driver was not free within DrainTimeout=%s. %s", timespan_format(d->arena, timeout),
                        or_else(d->reason, ""));
}

State step_draining(Decision *d) {
        return within_timeout(d, advance(d, drain_pods, STATE_QUIESCING));
}

State step_quiescing(Decision *d) {
        return within_timeout(d, advance(d, quiesce, STATE_RELOADING));
}

static bool reload(Decision *d, const Plan *plan) {
        if (clear_driver(d, plan))
                order_place(d, REMEDY_RELOAD);
        return false;
}

State step_reloading(Decision *d) {
        Record *r = &d->next;

        if (r->attempt.order) {
                const Outcome *outcome = order_await(d);
                if (!outcome)
                        return looking(d);

                if (outcome->status == STATUS_DONE)
                        return STATE_VALIDATING;
                if (outcome->status == STATUS_FAILED)
                        return give_up(d, "%s.", outcome->detail);
                if (outcome->status == STATUS_REFUSED)
                        return back_out(d, "%s.", outcome->detail);

                r->repair.setback = outcome->detail;
                r->repair.not_before = d->f->uptime + poll_interval(d, ORDER_PAUSE);
        }

        if (!rested(d))
                return within_timeout(d, stay(d, "Not yet: %s.", r->repair.setback));
        if (r->attempt.remedy == REMEDY_RELOAD)
                return within_timeout(d, advance(d, reload, STATE_VALIDATING));

        if (!have_driver(d))
                return within_timeout(d, looking(d));
        if (d->f->diagnosis->verdict == VERDICT_UNKNOWN)
                return within_timeout(d, stay(d, "%s", diagnosis_explain(d->arena, d->f->diagnosis)));
        if (d->f->diagnosis->remedy == REMEDY_NONE)
                return STATE_VALIDATING;
        if (d->f->diagnosis->remedy != r->attempt.remedy)
                return back_out(d, "The driver has changed meanwhile.");

        order_place(d, r->attempt.remedy);
        return looking(d);
}
