#include "core/repair/change.h"
#include "base/private.h"
#include "core/diagnose/findings.h"
#include "core/plan/pods.h"
#include "core/repair/attempt.h"
#include "core/repair/clear.h"
#include "core/repair/deadline.h"
#include "core/repair/operation.h"
#include "core/repair/steps.h"
#include "core/upgrade/rejection.h"
#include "core/upgrade/rollback.h"

#define EXTENSIONS_MAX 3
#define DEFERRAL_PAUSE (2 * USEC_PER_SEC)

Progress change_await_back_off(Decision *d) {
        if (d->next.state < STATE_UPGRADING || await_uptime(d, d->next.repair.not_before) == PROGRESS_DONE)
                return PROGRESS_DONE;
        return wait_because(d, "Not yet: %s.", or_else(d->next.repair.error, "the last operation has just ended"));
}

static Progress await_no_user(Decision *d, OperationType operation) {
        const User *user = operation_find_user(d->f, &d->next.attempt, operation);

        if (!user && d->f->usage->unreadable.n == 0)
                return PROGRESS_DONE;

        poll_usage(d, USER_POLL);
        if (user)
                return wait_because(d, "Waiting for the last users to go: %s.",
                                    text_private(d->arena, "a process.", user_describe(d->arena, user)));
        return PROGRESS_WAITING;
}

Progress step_install(Decision *d) {
        const DriverFacts *driver = d->f->driver;
        Attempt *attempt = &d->next.attempt;
        const char *to = pending_name(&driver->pending);
        const char *from = name_is_revision(to) ? driver->revision : d->f->diagnosis->versions.libraries;

        if (await_no_user(d, OPERATION_UPGRADE) != PROGRESS_DONE)
                return PROGRESS_WAITING;

        /* A try that has left no result may have changed what is installed, and what it noted stands. */
        if (!attempt->install.to && from && !streq(from, to))
                attempt->install = (Install){
                        .from = arena_strdup(d->arena, from),
                        .to = to,
                        .no_way_back = rollback_blocker(d->arena, d->f, from),
                };

        attempt->module_is_outdated = name_is_revision(to);
        return operation_start(d, OPERATION_UPGRADE);
}

Progress step_roll_back(Decision *d) {
        if (await_no_user(d, OPERATION_ROLLBACK) != PROGRESS_DONE)
                return PROGRESS_WAITING;

        /* Beforehand: after a power cut, nothing would show how far it had got. */
        attempt_commit(d);
        d->next.attempt.module_is_outdated = name_is_revision(d->next.rollback.to);
        return operation_start(d, OPERATION_ROLLBACK);
}

/* It is reached only once the steps before it have passed again, on the driver that is now installed. Until then, the
 * state stays `upgrading`. */
Progress step_confirm_install(Decision *d) {
        assert(!d->plan.upgrade);

        return PROGRESS_DONE;
}

Progress step_rebuild_initramfs(Decision *d) {
        if (!initramfs_is_stale(d->f->driver))
                return PROGRESS_DONE;

        d->next.attempt.target = d->f->diagnosis->versions.libraries;
        return operation_start(d, OPERATION_INITRAMFS);
}

Progress step_reload(Decision *d) {
        if (await_no_user(d, OPERATION_RELOAD) != PROGRESS_DONE)
                return PROGRESS_WAITING;
        return operation_start(d, OPERATION_RELOAD);
}

Progress step_reboot(Decision *d) {
        Record *r = &d->next;

        if (await_no_user(d, OPERATION_REBOOT) != PROGRESS_DONE)
                return PROGRESS_WAITING;

        /* Counted before logind is asked: once it agrees, we may be killed before the next write reaches the disk. */
        r->attempt.reboot_asked = true;
        r->reboot_boot_id = d->f->boot_id;
        r->reboot_was_required = d->f->driver->reboot_required == ANSWER_YES;

        /* A reboot of a healthy host is spent on no version, and must not count for the last one's. */
        bool is_for_driver = verdict_is_failing(d->f->diagnosis->verdict) || d->f->diagnosis->bridged;
        r->reboot_target = is_for_driver ? r->attempt.target : NULL;

        return operation_start(d, OPERATION_REBOOT);
}

Progress step_change_live(Decision *d) {
        const Attempt *attempt = &d->next.attempt;
        bool installs = attempt_will_install(attempt);

        if (await_verdict(d) != PROGRESS_DONE)
                return PROGRESS_WAITING;

        Progress p = attempt_refuse_rejected(d);
        if (p != PROGRESS_DONE)
                return p;

        Goal goal = goal_for(d->arena, d->f, &d->next);
        if (d->f->diagnosis->remedy == REMEDY_NONE && !goal.options.upgrade)
                return PROGRESS_DONE;
        if (goal.remedy != attempt->remedy || goal.options.upgrade != installs)
                return attempt_back_out(d, "The driver has changed meanwhile.");

        attempt_retarget(d, goal.target);
        if (installs)
                return operation_start(d, goal.options.rollback_to ? OPERATION_ROLLBACK : OPERATION_UPGRADE);
        return operation_start(d, operation_for_remedy(attempt->remedy));
}

/* After a pause, the steps look at the host again, and start another operation if that is still due. */
static Progress try_again(Decision *d, const Outcome *outcome) {
        /* An operation with no result may have hung until the deadline, so the first few get a new one. */
        if (outcome->status == STATUS_UNKNOWN && d->next.cache.extensions < EXTENSIONS_MAX) {
                d->next.cache.extensions++;
                deadline_restart(d, DEADLINE_DRAIN);
        }

        d->next.cache.deferrals++;
        d->next.repair.error = outcome->detail;
        d->next.repair.not_before = d->f->uptime + poll_interval(d, DEFERRAL_PAUSE);
        return PROGRESS_DONE;
}

static Progress on_installed(Decision *d, const Outcome *outcome) {
        Attempt *attempt = &d->next.attempt;
        bool has_not_begun = outcome->status == STATUS_DEFERRED || outcome->status == STATUS_REFUSED;

        /* Only the proof that no try has begun lets the attempt forget its way back, and give the host back. */
        if (has_not_begun && attempt->stage != STAGE_COMMITTED) {
                attempt->install = (Install){};
                attempt->module_is_outdated = false;
                if (outcome->status == STATUS_REFUSED)
                        return attempt_back_out(d, "%s.", outcome->detail);
                return try_again(d, outcome);
        }

        attempt_commit(d);
        if (outcome->status == STATUS_UNKNOWN || outcome->status == STATUS_DEFERRED)
                return try_again(d, outcome);

        deadline_restart(d, DEADLINE_DRAIN);

        Progress p = steps_advance(d);
        if (outcome->status == STATUS_DONE)
                return p;
        if (outcome->status == STATUS_REFUSED)
                return attempt_blame_driver(d, "its install failed", "The install was cut off, and cannot go on. %s.",
                                            outcome->detail);

        return attempt_blame_driver(d, "its install failed", "%s. %s", outcome->detail, attempt_explain_install(d));
}

static Progress on_rolled_back(Decision *d, const Outcome *outcome) {
        if (outcome->status != STATUS_DONE)
                return attempt_fail(d, "%s.", outcome->detail);

        d->next.rollback.installed = true;
        deadline_restart(d, DEADLINE_DRAIN);
        return steps_advance(d);
}

/* After a reload, a load or a refresh. */
static Progress on_loaded(Decision *d, const Outcome *outcome) {
        Record *r = &d->next;

        if (outcome->status == STATUS_DONE) {
                r->attempt.module_is_outdated = false;
                if (r->attempt.operation.type != OPERATION_REFRESH)
                        r->loaded_revision = NULL;
                return steps_advance(d);
        }

        if (outcome->status == STATUS_FAILED)
                return attempt_blame_driver(d, "the reload failed", "%s.", outcome->detail);

        /* It was refused, so the host is as it was. */
        r->repair.pinned = r->attempt.operation.type == OPERATION_RELOAD;
        if (!r->repair.pinned || d->f->settings.reboot == REBOOT_NEVER)
                return attempt_back_out(d, "%s.", outcome->detail);

        /* The next decision has a reboot for its goal. */
        r->statistics.cause = arena_printf(d->arena, "%s %s.", or_else(r->statistics.cause, ""), outcome->detail);
        wake_at(d, d->f->uptime);
        return wait_because(d, "%s. That leaves a reboot.", outcome->detail);
}

static Progress on_initramfs_rebuilt(Decision *d) {
        const DriverFacts *driver = d->f->driver;

        if (initramfs_is_stale(driver))
                return attempt_back_out(d, "%s still holds module %s after it was rebuilt.", driver->initramfs,
                                        driver->initramfs_version);
        return PROGRESS_DONE;
}

/* The operation stays in the record meanwhile, so that no cancel gives back a host that is about to go down. */
static Progress await_shutdown(Decision *d) {
        deadline_start(d, DEADLINE_SHUTDOWN);
        if (!deadline_has_passed(d, DEADLINE_SHUTDOWN))
                return wait_because(d, "Waiting for the machine to go down.");

        /* It may still go down, so giving it back takes a cancel by somebody who has read this. */
        d->next.repair.cancel = false;
        return attempt_fail(d,
                            "logind agreed to reboot, but %s later this is still the same boot. See: systemctl "
                            "list-jobs",
                            deadline_format(d, DEADLINE_SHUTDOWN));
}

static bool is_judged_by_diagnosis(OperationType type, Status status) {
        /* The package manager knows that a build failed. The diagnosis knows where its log is. */
        if (type == OPERATION_UPGRADE)
                return status == STATUS_FAILED;
        return type == OPERATION_INITRAMFS && status == STATUS_DONE;
}

Progress change_await_operation(Decision *d) {
        OperationType type = d->next.attempt.operation.type;
        const Outcome *outcome = operation_outcome(d);

        if (!outcome)
                return operation_wait(d);
        if (type == OPERATION_REBOOT && outcome->status == STATUS_DONE)
                return await_shutdown(d);
        if (is_judged_by_diagnosis(type, outcome->status) && operation_await_verdict(d) != PROGRESS_DONE)
                return PROGRESS_WAITING;

        operation_forget(d);

        if (type == OPERATION_UPGRADE)
                return on_installed(d, outcome);

        /* Each of the others can be done again, whatever part of it has been. */
        if (outcome->status == STATUS_UNKNOWN || outcome->status == STATUS_DEFERRED)
                return try_again(d, outcome);

        if (type == OPERATION_ROLLBACK)
                return on_rolled_back(d, outcome);
        if (type != OPERATION_INITRAMFS && type != OPERATION_REBOOT)
                return on_loaded(d, outcome);
        if (outcome->status != STATUS_DONE)
                return attempt_back_out(d, "%s.", outcome->detail);
        return on_initramfs_rebuilt(d);
}
