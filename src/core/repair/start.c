#include <inttypes.h>

#include "core/diagnose/findings.h"
#include "core/fleet/slots.h"
#include "core/plan/pods.h"
#include "core/repair/gate.h"
#include "core/repair/hooks.h"
#include "core/repair/rejection.h"
#include "core/repair/steps.h"

/* udev may be about to load the module, or an administrator may have just removed it to try something. */
#define LOAD_GRACE (30 * USEC_PER_SEC)
/* The package log counts in whole seconds, and a service is stopped a little before its package is logged. */
#define UPGRADE_SLACK (2 * USEC_PER_SEC)
#define DRIVER_MAX_AGE USEC_PER_MINUTE
/* A hook's yes from before a long wait for a slot says nothing about now. */
#define CONSENT_MAX_AGE USEC_PER_MINUTE

/* Why no repair is to be made, or NULL. */
static const char *reason_to_rest(Decision *d, Goal goal) {
        const Record *r = &d->next;
        const Diagnosis *diagnosis = d->f->diagnosis;
        const Rejection *rejection = rejection_of_pending(r, d->f->driver);

        if (goal.remedy == REMEDY_NONE)
                return rejection ? rejection_explain(d->arena, rejection) : "";
        if (goal.remedy == REMEDY_MANUAL ||
            (diagnosis->remedy == REMEDY_REBOOT && !reboot_is_allowed(&d->f->settings, goal.options)))
                return diagnosis_explain(d->arena, diagnosis);
        if (r->paused)
                return arena_printf(d->arena, "Repairs are paused on this host (%s). To go on: lockstepctl resume",
                                    r->pause_reason);
        if (d->f->settings.mode == MODE_REPORT && !r->repair.requested)
                return "Mode=report, so it is repaired only on request: lockstepctl repair --wait";
        return NULL;
}

State step_idle(Decision *d) {
        const Facts *f = d->f;
        Record *r = &d->next;

        if (r->repair.requested && have_driver(d))
                return STATE_WAITING;
        if (!have_verdict(d) || !have_reboot_request(d))
                return looking(d);

        if (f->diagnosis->verdict == VERDICT_OK && r->undo.n > 0) {
                if (!start_leftovers(d))
                        return looking(d);
                close_leftovers(d);
        }

        if (f->diagnosis->verdict == VERDICT_OK && f->cluster.node)
                r->gpus_offered = f->cluster.node->gpus;
        if (f->driver->reboot_required == ANSWER_NO)
                r->reboot_was_required = false;

        Goal goal = goal_for(d->arena, f, r);
        if (goal.remedy == REMEDY_NONE && settings_are_whole(f))
                r->attempts = 0;

        const char *reason = goal.options.upgrade && !gate_is_surveyed(f) ? "" : reason_to_rest(d, goal);
        if (streq(reason, "") && f->settings.error)
                return stay(d, "%s. No repair would start until that is fixed.", f->settings.error);
        if (reason)
                return stay(d, "%s", reason);

        r->repair = (Repair){ .id = f->fresh_id };
        return STATE_WAITING;
}

static bool policy_is_on_its_way(const Facts *f) {
        return f->in_cluster == ANSWER_YES &&
               !(source_is_settled(&f->cluster.node_source) && source_is_settled(&f->cluster.policy_source));
}

/* True if there is an answer or an error from every source that a plan for this remedy reads. */
static bool have_plan_facts(Decision *d, Remedy remedy) {
        bool lacks_pods =
                d->f->in_cluster == ANSWER_YES && remedy_disturbs(remedy) && !cluster_is_settled(&d->f->cluster);

        return !policy_is_on_its_way(d->f) && !lacks_pods && have_usage(d);
}

/* Ubuntu's upgrade stops nvidia-persistenced and leaves it so, and a restart during the mismatch fails. A service that
 * a person stopped at another time stays stopped. */
static void adopt_stopped_service(Decision *d, const char *name) {
        const Unit *unit = usage_find_unit(d->f->usage, name);
        const Upgrade *upgrade = &d->f->driver->upgrade;

        if (!unit || unit->active)
                return;
        if (unit->failed || (upgrade->ended > 0 && unit->stopped_at + UPGRADE_SLACK >= upgrade->began &&
                             unit->stopped_at <= upgrade->ended + UPGRADE_SLACK))
                undo_add(d->arena, &d->next,
                         (Undo){ .kind = UNDO_SERVICE, .target = unit->name, .previous = "stopped" });
}

static State begin(Decision *d, const Plan *plan, Goal goal, const Slot *slot) {
        const Facts *f = d->f;
        const Unit *persistenced = usage_find_unit(f->usage, PERSISTENCED_UNIT);
        Record *r = &d->next;

        r->repair.options.evict_jobs = goal.options.evict_jobs;
        r->attempt = (Attempt){ .id = f->fresh_id, .remedy = plan->remedy, .modules = plan->modules };
        attempt_aim(d);
        r->attempt.upgrade = plan->upgrade;
        r->attempt.target = goal.target;

        FOREACH(gpu, f->driver->gpus)
                r->attempt.gpus += !gpu->dead && (f->driver->loaded ? streq(gpu->driver, "nvidia") : !gpu->driver);
        /* A GPU that did not work on the old driver either must not fail the new one. */
        if (r->gpus_working > 0)
                r->attempt.gpus = MIN(r->attempt.gpus, r->gpus_working);

        if (plan->upgrade && persistenced && persistenced->active)
                undo_add(d->arena, r, (Undo){ .kind = UNDO_SERVICE, .target = PERSISTENCED_UNIT });
        else if (plan->remedy != REMEDY_REFRESH && !plan->upgrade) {
                if (f->driver->has_switch)
                        adopt_stopped_service(d, "nvidia-fabricmanager.service");
                adopt_stopped_service(d, PERSISTENCED_UNIT);
        }

        if (!remedy_disturbs(plan->remedy)) {
                attempt_count(d);
                return plan->upgrade ? STATE_UPGRADING : STATE_RELOADING;
        }

        if (slot) {
                r->attempt.node_uid = f->cluster.node->uid;
                r->attempt.slot_name = slot->name;
                r->attempt.slot_uid = slot->uid;
        }
        return attempt_first_state(d);
}

/* What an earlier attempt could not start again gets one more try. */
static State drop_repair(Decision *d, Result result, const char *message) {
        if (d->next.undo.n == 0)
                return finish(d, result, message);

        d->next.attempt.ending = result;
        d->next.repair.setback = message;
        return STATE_RESTORING;
}

/* The one thing that is done before a slot is taken: it takes minutes, stops nobody, and may fail. */
static bool await_initramfs(Decision *d) {
        Record *r = &d->next;
        const Outcome *outcome = facts_outcome(d->f, ACTION_RUN_OPERATION, r->attempt.order);

        if ((outcome && outcome->status != STATUS_RUNNING && !have_verdict(d)) || !(outcome = order_await(d)))
                return false;

        if (initramfs_is_stale(d->f->driver)) {
                r->repair.setback =
                        arena_printf(d->arena, "The initramfs is still stale: %s.",
                                     outcome->status == STATUS_DONE ? "rebuilding it did not help" : outcome->detail);
                r->repair.not_before = d->f->uptime + back_off(++r->repair.setbacks, USEC_PER_MINUTE, USEC_PER_HOUR);
        }
        return true;
}

static bool is_blocked(Decision *d, const Plan *plan) {
        bool polls = d->f->settings.repair_when_idle;

        FOREACH(blocker, plan->blockers) {
                /* A healthy node would get new jobs for ever, so it waits for them cordoned. */
                if (plan->upgrade && matches(blocker->code, JOB_BLOCKERS))
                        continue;

                APPEND(d->arena, d->blockers, *blocker);
                /* The end of these comes as an event, and may be weeks away. */
                polls |= !matches(blocker->code, BLOCKER_WINDOW " " BLOCKER_UPGRADE " reboot-*");
        }
        if (d->blockers.n == 0)
                return false;

        d->next.memo.held_up = true;
        d->next.memo.queued = false;
        if (polls)
                wake_at(d, d->f->usage_seen + poll_interval(d, 3 * USEC_PER_SEC));
        stay(d, "%s", blocker_explain(d->arena, d->blockers.items));
        return true;
}

static bool hooks_agree(Decision *d) {
        const Outcome *outcome = facts_outcome(d->f, ACTION_RUN_HOOKS, name_of(&hook_phase_names, HOOK_MAY_START));

        if (hooks_await(d, HOOK_MAY_START) != STATUS_DONE)
                return false;
        if (!outcome || !hooks_have(&d->f->hooks, HOOK_MAY_START) || d->f->uptime <= outcome->time + CONSENT_MAX_AGE)
                return true;

        hooks_want(d, HOOK_MAY_START);
        return false;
}

bool may_begin(Decision *d, Goal goal, Plan *ret) {
        if (!have_plan_facts(d, goal.remedy) || !attempt_plan(d, goal, ret))
                return false;

        if (d->next.state == STATE_FAILED)
                plan_advise_retry(d->arena, ret);
        return !is_blocked(d, ret) && hooks_agree(d);
}

static State start(Decision *d, Goal goal) {
        const Facts *f = d->f;
        bool needs_slot = f->in_cluster == ANSWER_YES && remedy_disturbs(goal.remedy);
        const Slot *slot = NULL;
        Plan plan;

        /* Each slot that changes hands wakes every node in the queue. They need not all scan their hosts for that. */
        if (needs_slot && d->next.memo.queued && !slot_await_turn(d))
                return looking(d);

        goal.options.evict_jobs |= !goal.options.upgrade && expired(d, f->settings.wait_for_jobs);
        if (!may_begin(d, goal, &plan) || !initramfs_ensure(d, &plan) || (needs_slot && !slot_acquire(d, &slot)))
                return looking(d);

        /* A package run sends no hint until its first step is over, so after a long wait we look once more. */
        if (f->uptime > f->driver_seen + DRIVER_MAX_AGE) {
                want(d, (Action){ .type = ACTION_PROBE_DRIVER });
                return looking(d);
        }
        return begin(d, &plan, goal, slot);
}

State step_waiting(Decision *d) {
        const Facts *f = d->f;
        Record *r = &d->next;

        if ((r->attempt.order && !await_initramfs(d)) || !have_verdict(d) || !have_reboot_request(d))
                return looking(d);

        if (f->diagnosis->verdict == VERDICT_OK && !start_leftovers(d))
                return looking(d);

        /* Only the survey can say that there is nothing to install. */
        if (f->settings.upgrades == UPGRADES_GATE && f->diagnosis->remedy == REMEDY_NONE && !gate_is_surveyed(f))
                return stay(d, "Surveying the packages behind the gate.");

        Goal goal = goal_for(d->arena, f, r);
        const char *rest = reason_to_rest(d, goal);
        /* After a restart, the policy that called for this repair has yet to be read. */
        if (rest && policy_is_on_its_way(f))
                return looking(d);
        if (rest)
                return drop_repair(d, goal.remedy == REMEDY_NONE ? RESULT_NOT_NEEDED : RESULT_NOT_POSSIBLE,
                                   or_else(rest, "There is nothing to repair."));

        r->tally.cause = goal.cause;
        r->tally.remedy = goal.remedy;

        if (r->attempts >= ATTEMPTS_MAX && streq(r->attempts_target, goal.target))
                return stay(d, "%" PRIu64 " attempts have not fixed it. %s To try again: lockstepctl retry",
                            r->attempts, or_else(r->repair.setback, ""));
        if (!rested(d))
                return stay(d, "%s It will be tried again, or at once with: lockstepctl repair", r->repair.setback);
        if (goal.remedy == REMEDY_LOAD && !r->repair.requested && !expired(d, LOAD_GRACE))
                return stay(d, "The module will be loaded in half a minute, unless something else does it first.");
        return start(d, goal);
}
