/* Validation: the only way to the results "repaired" and "rolled-back". The module has to be loaded, NVIDIA's services
 * running, the verdict ok, every GPU there that worked before, and CUDA working on each of them.
 *
 * Many faults pass by themselves just after a load. So a step that is not satisfied waits and looks again, and only
 * ValidateTimeout= blames the driver. A wrong result or a hang in the proof blames it at once. */

#include <inttypes.h>

#include "base/sentence.h"
#include "core/repair/attempt.h"
#include "core/repair/deadline.h"
#include "core/repair/hooks.h"
#include "core/repair/operation.h"
#include "core/repair/outside.h"
#include "core/repair/steps.h"
#include "core/repair/workloads.h"
#include "core/upgrade/rejection.h"
#include "core/upgrade/upgrade.h"

#define OPERATIONS_MAX 3
#define RECHECK (2 * USEC_PER_SEC)
#define PROOF_TRIES 2
#define PROOF_RECHECK (5 * USEC_PER_SEC)
/* A host can have 56 MIG instances, and the message goes on the Node. */
#define REMARKS_MAX 4

/* A load or a refresh that fails here is no failure of the attempt: the next check says what is still wrong. */
Progress validate_await_operation(Decision *d) {
        const Outcome *outcome = operation_outcome(d);
        Repair *repair = &d->next.repair;

        if (!outcome)
                return operation_wait(d);

        operation_forget(d);
        repair->error = ADVICE(outcome->status == STATUS_DONE ? NULL : outcome->detail);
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
                return wait_because(d, "%s", diagnosis_explain(d->arena, f->diagnosis).text);
        }

        Progress p = refuse_rejected_driver(d);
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
        if (d->wait.type == WAIT_FOR_FACTS || awaits_first_answer(d))
                return PROGRESS_WAITING;

        return blame_driver(d, "it failed validation",
                            "Driver %s did not pass validation within ValidateTimeout=%s. %s", d->next.attempt.target,
                            deadline_format(d, DEADLINE_VALIDATE), d->wait.reason.text);
}

/* What keeps the driver from counting as healthy, or NULL. */
static const char *find_error(const Decision *d) {
        const Diagnosis *diagnosis = d->f->diagnosis;
        const Attempt *attempt = &d->next.attempt;
        uint64_t gpus = driver_working_gpus(d->f->driver);
        bool is_still_stale = attempt->remedy == REMEDY_REFRESH && diagnosis->remedy != REMEDY_NONE;

        if (!diagnosis_is_healthy(diagnosis) || is_still_stale)
                return diagnosis_explain_errors(d->arena, diagnosis).text;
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
                if (repair->error.text)
                        error = SENTENCES(d->arena, error, arena_printf(d->arena, "%s.", repair->error.text));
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
                        wait_because(d, "%s %s", d->wait.reason.text, attempt->unset);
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

static const Action prove_action = { .type = ACTION_PROVE };

/* Done once it has a result, or has given none twice. */
static Progress await_proof(Decision *d, const char *when) {
        const Outcome *outcome = facts_outcome(d->f, ACTION_PROVE, NULL);

        if (outcome && (outcome->last_status == STATUS_DONE || outcome->failures >= PROOF_TRIES))
                return PROGRESS_DONE;

        want(d, prove_action);
        return wait_because(d, "Running a CUDA kernel on each GPU, %s.", when);
}

static bool should_prove(const Facts *f) {
        return f->settings.verify && driver_working_gpus(f->driver) > 0 && !driver_awaits_persistenced(f->driver);
}

Progress step_take_baseline(Decision *d) {
        Attempt *attempt = &d->next.attempt;

        /* On a driver that is broken already, a failure would excuse the new one. */
        if (!should_prove(d->f) || !attempt_will_upgrade(attempt) || !diagnosis_is_healthy(d->f->diagnosis))
                return PROGRESS_DONE;

        if (await_proof(d, "before the install") != PROGRESS_DONE)
                return PROGRESS_WAITING;

        if (facts_outcome(d->f, ACTION_PROVE, NULL)->last_status == STATUS_DONE)
                attempt->baseline = baseline_from(d->arena, d->f->proof);
        return PROGRESS_DONE;
}

static const char *join_remarks(Arena *arena, Strings remarks) {
        if (remarks.n == 0)
                return NULL;
        if (remarks.n <= REMARKS_MAX)
                return strings_join(arena, remarks, " ");

        const char *first = strings_join(arena, (Strings){ remarks.items, REMARKS_MAX }, " ");
        return arena_printf(arena, "%s For the other %zu, run lockstepctl verify.", first, remarks.n - REMARKS_MAX);
}

static Progress prove_again(Decision *d, const Outcome *outcome, const char *failures) {
        if (await_uptime(d, outcome->time + poll_interval(d, PROOF_RECHECK)) == PROGRESS_DONE)
                want(d, prove_action);
        return wait_because(d, "%s", failures);
}

Progress step_prove(Decision *d) {
        Attempt *attempt = &d->next.attempt;
        Strings failures = {};
        bool may_pass = true;

        /* Jobs run meanwhile, on a module that has not changed. */
        if (!should_prove(d->f) || attempt->remedy == REMEDY_REFRESH)
                return PROGRESS_DONE;

        if (await_proof(d, "to prove the driver") != PROGRESS_DONE)
                return PROGRESS_WAITING;

        const Outcome *outcome = facts_outcome(d->f, ACTION_PROVE, NULL);
        if (outcome->last_status != STATUS_DONE) {
                attempt->warnings = arena_printf(d->arena, "CUDA was not tried: %s.", outcome->detail);
                return PROGRESS_DONE;
        }

        bool has_no_context = proof_found_no_context(d->f->proof);

        FOREACH(gpu, d->f->proof) {
                bool counts =
                        has_no_context ? proof_has_failed(gpu) : proof_counts_against_driver(gpu, attempt->baseline);
                if (!counts)
                        continue;

                APPEND(d->arena, failures, proof_describe(d->arena, gpu));
                if (gpu->result == PROOF_WRONG || gpu->result == PROOF_HUNG)
                        may_pass = false;
        }

        if (failures.n == 0) {
                attempt->warnings =
                        join_remarks(d->arena, proof_list_warnings(d->arena, d->f->proof, attempt->baseline));
                return PROGRESS_DONE;
        }

        const char *cause = join_remarks(d->arena, failures);
        if (has_no_context)
                cause = SENTENCES(d->arena, cause, PROOF_ADVICE);

        if (has_no_context && attempt->baseline.passed.n == 0 && attempt->baseline.failed.n > 0)
                return attempt_fail(d, "CUDA failed before the install too, so driver %s is not blamed. %s",
                                    attempt->target, cause);
        if (may_pass)
                return prove_again(d, outcome, cause);

        /* A right result at the next try would not make up for a wrong one. */
        return blame_driver(d, "it failed validation", "Driver %s did not pass validation. %s", attempt->target, cause);
}

Progress step_validate_hooks(Decision *d) {
        return hooks_await(d, HOOK_VALIDATE);
}

Progress step_accept_driver(Decision *d) {
        Attempt *attempt = &d->next.attempt;

        assert(diagnosis_is_healthy(d->f->diagnosis));

        attempt->target = d->f->driver->loaded;
        attempt->result = driver_is_installed(d->f->driver, d->next.rollback.to) ? RESULT_ROLLED_BACK : RESULT_REPAIRED;
        rejection_note_validated(d->arena, &d->next, d->f->driver);
        return PROGRESS_DONE;
}
