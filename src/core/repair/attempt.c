#include "core/fleet/cordon.h"
#include "core/fleet/slots.h"
#include "core/plan/host.h"
#include "core/plan/pods.h"
#include "core/repair/hooks.h"
#include "core/repair/rejection.h"
#include "core/repair/steps.h"

/* A process that opens the device just after the scan looks like a pin, for a moment. That is no reason to reboot. */
#define PIN_PATIENCE (30 * USEC_PER_SEC)

void attempt_aim(Decision *d) {
        const Facts *f = d->f;
        Attempt *attempt = &d->next.attempt;

        attempt->from = or_else(attempt->from, f->diagnosis->versions.loaded);
        attempt->target = or_else(f->diagnosis->versions.libraries, attempt->target);
        attempt->ending = RESULT_NONE;
        attempt->counted = attempt->recreation_planned = attempt->reboot_asked = attempt->upgrade = attempt->drained =
                false;
}

void attempt_count(Decision *d) {
        Record *r = &d->next;

        if (r->attempt.counted)
                return;

        r->attempts = streq(r->attempts_target, r->attempt.target) ? r->attempts + 1 : 1;
        r->attempts_target = r->attempt.target;
        r->attempt.counted = true;
}

void attempt_retarget(Decision *d, const char *target) {
        Attempt *attempt = &d->next.attempt;

        if (streq(attempt->target, target))
                return;

        attempt->target = target;
        if (attempt->counted) {
                attempt->counted = false;
                attempt_count(d);
        }
}

void attempt_reject_target(Decision *d, const char *reason) {
        const char *target = d->next.attempt.target;

        if (version_is_valid(target))
                rejection_add(d->arena, &d->next, (Rejection){ target, .reason = reason });
}

/* With no blocker for them, something is there to make them again. */
static void note_partitions(Decision *d) {
        if (hooks_have(&d->f->hooks, HOOK_LOADED) || mig_is_managed(d->f))
                d->next.attempt.partitions = MAX(d->next.attempt.partitions, d->f->usage->partitions.n);
}

State attempt_first_state(const Decision *d) {
        return d->next.attempt.node_uid || hooks_have(&d->f->hooks, HOOK_DRAIN) ? STATE_DRAINING : STATE_QUIESCING;
}

/* True if the pin has now lasted so long that the cure is a reboot. */
static bool notice_pin(Decision *d, const Plan *plan) {
        Record *r = &d->next;

        if (!plan_blocker(plan, BLOCKER_PINNED) || d->f->settings.reboot == REBOOT_NEVER) {
                r->memo.pinned_since = 0;
                return false;
        }

        if (r->memo.pinned_since == 0)
                r->memo.pinned_since = d->f->usage_seen;
        r->repair.pinned = d->f->usage_seen >= r->memo.pinned_since + PIN_PATIENCE;
        return r->repair.pinned;
}

static void list_users(Decision *d, Options *options) {
        if (!options->stop_users || options->users_listed)
                return;

        FOREACH(user, d->f->usage->users) {
                const char *handle = user_handle(d->arena, user);

                if (handle)
                        strings_add(d->arena, &options->users, handle);
        }
        options->users_listed = true;
}

bool attempt_plan(Decision *d, Goal goal, Plan *ret) {
        list_users(d, &d->next.repair.options);
        *ret = plan_make(d->arena, d->f, goal.remedy, goal.options);

        /* A process that outlives its pod may be from a scan before the pod ended. */
        if ((d->f->usage_is_new || !plan_blocker(ret, BLOCKER_ENDED_POD)) && !notice_pin(d, ret))
                return true;

        want(d, (Action){ .type = ACTION_PROBE_USAGE });
        return false;
}

/* Whether a blocker matters to an attempt that has begun. */
static bool binds(const Decision *d, const Blocker *blocker) {
        const Attempt *attempt = &d->next.attempt;
        bool untouched = !attempt->counted && !attempt->taken_apart;

        if (streq(blocker->code, BLOCKER_WINDOW))
                return d->next.state == STATE_REBOOTING || (d->next.state == STATE_DRAINING && untouched);
        if (streq(blocker->code, "hold"))
                return !attempt->counted;
        /* It may be the very line that allowed the reboot that no longer parses. */
        if (streq(blocker->code, BLOCKER_REBOOT))
                return !d->f->settings.error || attempt->remedy != REMEDY_REBOOT;
        return !matches(blocker->code, "configuration fleet-paused hook-refused");
}

/* What has come in the way since the plan was made. A healthy node's jobs hide all else, but for a hold. */
static const Blocker *new_obstacle(const Decision *d, const Plan *plan) {
        const char *const codes[] = { "hold", plan->upgrade ? JOB_BLOCKERS : "", "*" };

        FOREACH_ELEMENT(code, codes)
                FOREACH(blocker, plan->blockers)
                        if (matches(blocker->code, *code) && binds(d, blocker))
                                return blocker;
        return NULL;
}

/* Backing out now would throw away a wait of days, or cannot be done any more. */
static bool is_worth_any_wait(const Decision *d, const Blocker *blocker) {
        const Attempt *attempt = &d->next.attempt;

        if (streq(blocker->code, BLOCKER_WINDOW))
                return attempt->lingering || attempt->taken_apart;
        return attempt->upgrade && d->next.state == STATE_DRAINING && matches(blocker->code, JOB_BLOCKERS);
}

static bool is_passing(const Decision *d, const Blocker *blocker) {
        const Attempt *attempt = &d->next.attempt;

        if (matches(blocker->code, BLOCKER_WINDOW " reboot-* driver-not-loadable"))
                return false;
        /* With nobody disturbed yet, backing out costs nothing, and frees the slot for a node that can use it. */
        return attempt->counted || attempt->taken_apart ||
               matches(blocker->code, "cluster-unreadable " BLOCKER_ENDED_POD) ||
               (attempt->upgrade && streq(blocker->code, BLOCKER_BUDGET)) ||
               (d->next.state > STATE_QUIESCING && streq(blocker->code, "process")) ||
               (d->next.memo.pinned_since > 0 && streq(blocker->code, BLOCKER_PINNED));
}

static bool have_cluster(Decision *d) {
        const ClusterFacts *c = &d->f->cluster;

        return have_node(d) && have_source(d, &c->slot_source) && have_source(d, &c->policy_source) &&
               have_source(d, &c->pod_source) && have_source(d, &c->budget_source);
}

/* Sets *ret_held if the attempt has its Node cordoned and its slot, or needs neither. */
static State hold_node(Decision *d, bool *ret_held) {
        const Facts *f = d->f;
        const Attempt *attempt = &d->next.attempt;

        if (!attempt->node_uid) {
                *ret_held = f->in_cluster != ANSWER_YES;
                return *ret_held ? looking(d) : back_out(d, "The host has become a Kubernetes node.");
        }

        if (!have_cluster(d))
                return looking(d);
        if (!attempt_node(f, attempt))
                return back_out(d, "The Node was deleted or has registered again.");
        if (!slot_held(f, attempt))
                return back_out(d, "The slot %s was deleted.", attempt->slot_name);
        /* The record may be behind, if the disk was full while the attempt was being undone. */
        if (f->started > d->next.entered && !f->cluster.node->unschedulable && !attempt->taken_apart)
                return back_out(d, "The service was restarted, and found no cordon.");

        /* A cordon that came after the label would stay for as long as the label does. */
        if (node_is_held(f->cluster.node) && !f->cluster.node->unschedulable && !attempt->counted)
                return back_out(d, "The node has the label " LABEL_HOLD ".");

        *ret_held = cordon_ensure(d);
        return looking(d);
}

/* The wider drain of a reboot is a new door, and is judged as a new attempt would be. */
static State change_remedy(Decision *d, const Plan *plan) {
        FOREACH(blocker, plan->blockers)
                if (plan->remedy == REMEDY_REBOOT &&
                    (binds(d, blocker) || (streq(blocker->code, BLOCKER_WINDOW) && !d->next.attempt.taken_apart)))
                        return back_out(d, "A reload would no longer help. %s", blocker_explain(d->arena, blocker));

        d->next.attempt.remedy = plan->remedy;
        if (plan->modules.n > 0)
                d->next.attempt.modules = plan->modules;
        wake_at(d, d->f->uptime);
        return attempt_first_state(d);
}

static State linger(Decision *d) {
        const Slot *slot = slot_held(d->f, &d->next.attempt);

        d->next.attempt.lingering = true;
        if (slot && !slot->owner_uid)
                slot_pin(d);
        return looking(d);
}

static State run_drain_hooks(Decision *d) {
        if (hooks_have(&d->f->hooks, HOOK_RESTORE))
                undo_add(d->arena, &d->next,
                         (Undo){ .kind = UNDO_HOOKS, .target = name_of(&hook_phase_names, HOOK_RESTORE) });

        Status status = hooks_await(d, HOOK_DRAIN);
        d->next.attempt.drained = status == STATUS_DONE;

        if (status == STATUS_FAILED || (status == STATUS_DEFERRED && expired(d, d->f->settings.wait_for_jobs)))
                return back_out(d, "The drain hooks did not pass: %s.",
                                facts_outcome(d->f, ACTION_RUN_HOOKS, "drain")->detail);
        return status == STATUS_DONE ? looking(d) : linger(d);
}

/* Such a module blocks the reload until a person has unloaded it, and must not be asked for afterwards. */
static void forget_unloadable_modules(Decision *d) {
        FOREACH(module, d->f->usage->modules)
                if (module->load_objection)
                        d->next.attempt.modules = strings_without(d->arena, d->next.attempt.modules, module->name);
}

static State follow_plan(Decision *d, const Plan *plan, Part part) {
        Attempt *attempt = &d->next.attempt;
        const Blocker *obstacle = new_obstacle(d, plan);
        bool patient = obstacle && is_worth_any_wait(d, obstacle);

        if (obstacle && !patient && !is_passing(d, obstacle))
                return back_out(d, "%s", obstacle->message);

        if (!attempt->drained) {
                State next = run_drain_hooks(d);
                if (!attempt->drained)
                        return next;
        }

        if (!patient && TAKE(attempt->lingering, false))
                d->next.entered = d->f->uptime;
        if (!obstacle) {
                note_partitions(d);
                return part(d, plan);
        }

        APPEND(d->arena, d->blockers, *obstacle);
        stay(d, "%s", blocker_explain(d->arena, obstacle));
        if (!patient)
                poll_usage(d, 250 * USEC_PER_MSEC);
        return patient ? linger(d) : looking(d);
}

static State advance(Decision *d, Part part) {
        const Facts *f = d->f;
        Record *r = &d->next;
        bool held = false;
        Plan plan;

        if (!have_verdict(d))
                return looking(d);

        /* The policy may be what makes this a reboot or an upgrade, and a restart has forgotten it. */
        bool is_mended = !f->driver->loaded || streq(f->driver->loaded, f->diagnosis->versions.libraries);
        bool needs_policy = r->attempt.node_uid && (r->attempt.upgrade || r->attempt.remedy == REMEDY_REBOOT);
        if (needs_policy && !(have_node(d) && have_source(d, &f->cluster.policy_source)))
                return looking(d);
        if (!have_reboot_request(d))
                return looking(d);

        Goal goal = goal_for(d->arena, f, r);
        if (r->attempt.upgrade && !goal.options.upgrade) {
                /* Also after a power cut in the middle of the install, which has left no result. */
                r->attempt.taken_apart |= r->state == STATE_UPGRADING && f->diagnosis->verdict != VERDICT_OK;
                r->attempt.upgrade = false;
        }

        /* A person or a reboot may have got there first. */
        if (!remedy_disturbs(goal.remedy) && !is_mended)
                return back_out(d, "A reload would no longer help. %s",
                                diagnosis_explain_errors(d->arena, f->diagnosis));

        attempt_retarget(d, or_else(goal.target, r->attempt.target));
        if (!remedy_disturbs(goal.remedy))
                return STATE_VALIDATING;

        State next = hold_node(d, &held);
        if (!held || !have_usage(d))
                return next;

        if (goal.options.upgrade && r->attempt.lingering && expired(d, f->settings.wait_for_jobs))
                goal.options.evict_jobs = r->repair.options.evict_jobs = true;
        /* The API server guards what is left of them. */
        goal.options.budgets_spent = r->attempt.counted && goal.remedy == r->attempt.remedy;

        forget_unloadable_modules(d);
        if (!attempt_plan(d, goal, &plan))
                return looking(d);
        return goal.remedy == r->attempt.remedy ? follow_plan(d, &plan, part) : change_remedy(d, &plan);
}

State attempt_within_timeout(Decision *d, State next) {
        usec_t timeout = d->f->settings.drain_timeout;

        /* Only once the wait has a name, unless it never gets one. */
        if (next != d->next.state || d->next.attempt.order || d->next.attempt.lingering || !expired(d, timeout) ||
            (!d->reason && !expired(d, timeout + USEC_PER_MINUTE)))
                return next;
        return back_out(d, "The driver was not free within DrainTimeout=%s. %s", timespan_format(d->arena, timeout),
                        or_else(d->reason, ""));
}

State attempt_advance(Decision *d, Part part) {
        return attempt_within_timeout(d, advance(d, part));
}
