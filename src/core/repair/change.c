#include "core/diagnose/findings.h"
#include "core/repair/steps.h"

#define ORDER_PAUSE (2 * USEC_PER_SEC)

static void put_off(Decision *d, const Outcome *outcome) {
        d->next.memo.put_off = true;
        d->next.repair.setback = outcome->detail;
        d->next.repair.not_before = d->f->uptime + poll_interval(d, ORDER_PAUSE);
}

static State resting(Decision *d) {
        return attempt_within_timeout(d, stay(d, "Not yet: %s.", d->next.repair.setback));
}

/* A load, a refresh, or an upgrade that leaves the driver's version as it is. */
static State change_quietly(Decision *d) {
        Attempt *attempt = &d->next.attempt;

        if (!have_verdict(d))
                return looking(d);

        Goal goal = goal_for(d->arena, d->f, &d->next);
        if (d->f->diagnosis->remedy == REMEDY_NONE && !goal.options.upgrade)
                return STATE_VALIDATING;
        if (goal.remedy != attempt->remedy || goal.options.upgrade != attempt->upgrade)
                return back_out(d, "The driver has changed meanwhile.");

        attempt_retarget(d, goal.target);
        order_place(d, attempt->upgrade ? OPERATION_UPGRADE : task_for(attempt->remedy));
        return looking(d);
}

static State go_on(Decision *d, Part part) {
        if (!rested(d))
                return resting(d);
        return remedy_disturbs(d->next.attempt.remedy) ? attempt_advance(d, part) :
                                                         attempt_within_timeout(d, change_quietly(d));
}

static State upgrade(Decision *d, const Plan *plan) {
        if (!plan->upgrade)
                return plan->remedy == REMEDY_REBOOT ? STATE_REBOOTING : STATE_RELOADING;

        if (clear_driver(d, plan, OPERATION_UPGRADE))
                order_place(d, OPERATION_UPGRADE);
        return looking(d);
}

State step_upgrading(Decision *d) {
        Attempt *attempt = &d->next.attempt;

        if (attempt->order) {
                const Outcome *outcome = facts_outcome(d->f, ACTION_RUN_OPERATION, attempt->order);

                /* The package manager knows that a build failed; the diagnosis knows where its log is. */
                if (outcome && outcome->status == STATUS_FAILED && !have_verdict(d))
                        return looking(d);
                if (!(outcome = order_await(d)))
                        return looking(d);

                if (outcome->status == STATUS_REFUSED)
                        return back_out(d, "%s.", outcome->detail);
                if (outcome->status == STATUS_DEFERRED)
                        put_off(d, outcome);
                else {
                        attempt->upgrade = false;
                        attempt->taken_apart |= remedy_disturbs(attempt->remedy);
                        d->next.entered = d->f->uptime;
                }

                if (outcome->status == STATUS_FAILED) {
                        attempt_reject_target(d, "its install failed");
                        return give_up(d, "%s. %s", outcome->detail,
                                       diagnosis_explain_errors(d->arena, d->f->diagnosis));
                }
                if (outcome->status == STATUS_DONE && !remedy_disturbs(attempt->remedy))
                        return STATE_VALIDATING;
        }
        return go_on(d, upgrade);
}

static State reload(Decision *d, const Plan *plan) {
        if (clear_driver(d, plan, OPERATION_RELOAD))
                order_place(d, OPERATION_RELOAD);
        return looking(d);
}

State step_reloading(Decision *d) {
        Record *r = &d->next;

        if (r->attempt.order) {
                const Outcome *outcome = order_await(d);

                if (!outcome)
                        return looking(d);
                if (outcome->status == STATUS_DONE)
                        return STATE_VALIDATING;
                if (outcome->status == STATUS_DEFERRED) {
                        put_off(d, outcome);
                        return go_on(d, reload);
                }

                if (outcome->status == STATUS_FAILED) {
                        attempt_reject_target(d, "the reload failed");
                        return give_up(d, "%s.", outcome->detail);
                }

                r->repair.pinned = r->attempt.task == OPERATION_RELOAD;
                if (!r->repair.pinned || d->f->settings.reboot == REBOOT_NEVER)
                        return back_out(d, "%s.", outcome->detail);
                r->tally.cause = arena_printf(d->arena, "%s %s.", or_else(r->tally.cause, ""), outcome->detail);
                wake_at(d, d->f->uptime);
                return stay(d, "%s. That leaves a reboot.", outcome->detail);
        }
        return go_on(d, reload);
}

static State reboot(Decision *d, const Plan *plan) {
        Record *r = &d->next;

        if (!initramfs_ensure(d, plan) || !clear_driver(d, plan, OPERATION_REBOOT))
                return looking(d);

        /* Counted before logind is asked: once it agrees, we may be killed before the next write reaches the disk. */
        r->attempt.reboot_asked = true;
        r->reboot_boot_id = d->f->boot_id;
        r->reboot_was_required = d->f->driver->reboot_required == ANSWER_YES;
        if (verdict_is_failing(d->f->diagnosis->verdict))
                r->reboot_target = r->attempt.target;

        order_place(d, OPERATION_REBOOT);
        return looking(d);
}

/* The order stays in the record meanwhile, so that no cancel gives back a node that is about to go down. */
static State await_shutdown(Decision *d, const Outcome *accepted) {
        usec_t timeout = d->f->settings.validate_timeout + d->f->settings.drain_timeout;

        if (!reached(d, accepted->time + timeout))
                return stay(d, "Waiting for the machine to go down.");
        return give_up(d,
                       "logind agreed to reboot, but %s later this is still the same boot. See: systemctl list-jobs.",
                       timespan_format(d->arena, timeout));
}

State step_rebooting(Decision *d) {
        Attempt *attempt = &d->next.attempt;

        if (reboot_has_happened(d))
                return STATE_VALIDATING;

        if (attempt->order) {
                const Outcome *outcome = facts_outcome(d->f, ACTION_RUN_OPERATION, attempt->order);
                bool done = outcome && outcome->status == STATUS_DONE;

                if (done && attempt->task == OPERATION_REBOOT)
                        return await_shutdown(d, outcome);
                if ((done && !have_verdict(d)) || !(outcome = order_await(d)))
                        return looking(d);

                if (outcome->status == STATUS_DEFERRED)
                        put_off(d, outcome);
                else if (!done)
                        return back_out(d, "%s.", outcome->detail);
                else if (initramfs_is_stale(d->f->driver))
                        return back_out(d, "%s still holds module %s after it was rebuilt.", d->f->driver->initramfs,
                                        d->f->driver->initramfs_version);
        }
        return go_on(d, reboot);
}
