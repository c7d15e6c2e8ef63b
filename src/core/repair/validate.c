#include <inttypes.h>

#include "base/sentence.h"
#include "core/repair/attempt.h"
#include "core/repair/deadline.h"
#include "core/repair/hooks.h"
#include "core/repair/operation.h"
#include "core/repair/outside.h"
#include "core/repair/validate.h"
#include "core/repair/workloads.h"
#include "core/upgrade/rejection.h"
#include "core/upgrade/rollback.h"

#define OPERATIONS_MAX 3
#define RECHECK (2 * USEC_PER_SEC)

/* A load or a refresh that fails here is no failure of the attempt: the next check says what is still wrong. */
Progress validate_await_operation(Decision *d) {
        const Outcome *outcome = operation_outcome(d);
        Repair *repair = &d->next.repair;

        if (!outcome)
                return operation_wait(d);

        operation_forget(d);
        repair->error = outcome->status == STATUS_DONE ? NULL : outcome->detail;
        repair->not_before = d->f->uptime + poll_interval(d, RECHECK);
        return PROGRESS_DONE;
}

Progress validate_prepare(Decision *d) {
        const Facts *f = d->f;
        const Attempt *attempt = &d->next.attempt;

        attempt_commit(d);

        /* Nothing was tried while the daemon was away. */
        if (d->next.deadlines[DEADLINE_VALIDATE] < f->started)
                deadline_restart(d, DEADLINE_VALIDATE);

        if (await_driver(d) != PROGRESS_DONE)
                return PROGRESS_WAITING;

        /* Another package run is no fault of this driver's, however long it takes. */
        if (f->driver->transaction.sign) {
                deadline_restart(d, DEADLINE_VALIDATE);
                wake_at(d, f->uptime + MAX(f->settings.validate_timeout / 4, RECHECK));
                return wait_because(d, "%s", diagnosis_explain(d->arena, f->diagnosis));
        }

        Progress p = attempt_refuse_rejected(d);
        if (p != PROGRESS_DONE)
                return p;

        bool is_other_version = !streq(f->diagnosis->versions.libraries, attempt->target);
        if (!is_other_version || !remedy_disturbs(f->diagnosis->remedy))
                return PROGRESS_DONE;

        if (!remedy_disturbs(attempt->remedy))
                return attempt_back_out(d, "The driver was upgraded again.");

        /* The host is still closed, so the attempt goes round again. */
        attempt_aim(d);
        return attempt_begin_steps(d, /* installs= */ false);
}

static bool awaits_first_answer(const Decision *d) {
        FOREACH(action, d->actions) {
                const Outcome *outcome = facts_outcome(d->f, action->type, action->target);

                if (action->type == ACTION_RUN_HOOKS && (!outcome || outcome->failures == 0))
                        return true;
                if (action->type == ACTION_PROVE && (!outcome || outcome->last_status != STATUS_DONE))
                        return true;
        }
        return false;
}

Progress validate_time_out(Decision *d) {
        /* A probe, a hook and the proof have deadlines of their own, and their answer is the better cause. */
        if (!d->reason || awaits_first_answer(d))
                return PROGRESS_WAITING;

        return attempt_blame_driver(d, "it failed validation",
                                    "Driver %s did not pass validation within ValidateTimeout=%s. %s",
                                    d->next.attempt.target, deadline_format(d, DEADLINE_VALIDATE), d->reason);
}

/* What keeps the driver from counting as whole, or NULL. */
static const char *find_error(const Decision *d) {
        const Diagnosis *diagnosis = d->f->diagnosis;
        const Attempt *attempt = &d->next.attempt;
        uint64_t gpus = driver_working_gpus(d->f->driver);
        bool is_still_stale = attempt->remedy == REMEDY_REFRESH && diagnosis->remedy != REMEDY_NONE;

        if (!diagnosis_is_healthy(diagnosis) || is_still_stale)
                return diagnosis_explain_errors(d->arena, diagnosis);
        if (attempt->module_is_outdated)
                return "The loaded module is still that of the earlier packages.";
        if (driver_awaits_persistenced(d->f->driver))
                return "nvidia-persistenced does not run, and has to be the first to open a confidential GPU.";
        if (gpus < attempt->gpus)
                return arena_printf(d->arena, "The driver shows %" PRIu64 " of %" PRIu64 " GPUs.", gpus, attempt->gpus);
        if (d->f->driver->smi.fabric_pending)
                return "nvidia-smi does not show every GPU's fabric as ready.";
        return NULL;
}

/* An initramfs that stays stale must not be rebuilt again and again until the timeout. */
static bool may_start_operation(const Decision *d) {
        size_t n = 0;

        FOREACH(outcome, d->f->outcomes)
                if (outcome->type == ACTION_RUN_OPERATION && outcome->status != STATUS_DEFERRED)
                        n++;
        return n < OPERATIONS_MAX && !deadline_has_passed(d, DEADLINE_VALIDATE);
}

Progress step_check_driver(Decision *d) {
        const Repair *repair = &d->next.repair;
        Remedy remedy = d->f->diagnosis->remedy;

        const char *error = find_error(d);
        if (!error)
                return PROGRESS_DONE;

        if (remedy == REMEDY_LOAD || remedy == REMEDY_REFRESH) {
                if (may_start_operation(d) && await_uptime(d, repair->not_before) == PROGRESS_DONE)
                        return operation_start(d, operation_for_remedy(remedy));
                if (repair->error)
                        error = SENTENCES(d->arena, error, arena_printf(d->arena, "%s.", repair->error));
        }

        poll_driver(d, RECHECK);
        return wait_because(d, "%s", error);
}

/* Services and hooks need the module and its device nodes. */
Progress step_await_module(Decision *d) {
        if (d->f->driver->loaded && d->f->driver->device_nodes.n == 0)
                return PROGRESS_DONE;
        return step_check_driver(d);
}

Progress step_start_services(Decision *d) {
        return workloads_start_driver_services(d);
}

Progress step_loaded_hooks(Decision *d) {
        /* No new module has been loaded. */
        if (d->next.attempt.remedy == REMEDY_REFRESH || driver_incoming_version(d->f->driver))
                return PROGRESS_DONE;
        return hooks_await(d, HOOK_LOADED);
}

Progress await_partitions(Decision *d) {
        Attempt *attempt = &d->next.attempt;

        if (attempt->partitions == 0)
                return PROGRESS_DONE;
        if (await_usage(d) != PROGRESS_DONE)
                return PROGRESS_WAITING;

        size_t found = d->f->usage->partitions.n;
        if (found < attempt->partitions) {
                poll_usage(d, RECHECK);
                wait_because(d,
                             "Of %" PRIu64
                             " MIG instances, sets of virtual functions and mediated devices, %zu are back.",
                             attempt->partitions, found);
                if (attempt->unset)
                        wait_because(d, "%s %s", d->reason, attempt->unset);
                return PROGRESS_WAITING;
        }

        attempt->partitions = 0;
        return PROGRESS_DONE;
}

Progress step_check_partitions(Decision *d) {
        if (ASK_ALL(schedulers, restores_partitions, d))
                return PROGRESS_DONE;
        return await_partitions(d);
}

Progress step_validate_hooks(Decision *d) {
        return hooks_await(d, HOOK_VALIDATE);
}

/* The only way to the results "repaired" and "rolled-back". */
Progress step_accept_driver(Decision *d) {
        Attempt *attempt = &d->next.attempt;

        assert(diagnosis_is_healthy(d->f->diagnosis));

        attempt->target = d->f->driver->loaded;
        attempt->result = driver_is_installed(d->f->driver, d->next.rollback.to) ? RESULT_ROLLED_BACK : RESULT_REPAIRED;
        rejection_note_validated(d->arena, &d->next, d->f->driver);
        return PROGRESS_DONE;
}
