#include "core/repair/prove.h"
#include "base/sentence.h"
#include "core/repair/attempt.h"
#include "core/repair/steps.h"
#include "core/upgrade/rollback.h"

#define TRIES 2
#define RECHECK (5 * USEC_PER_SEC)
/* A host can have 56 MIG instances, and the message goes on the Node. */
#define REMARKS_MAX 4

static const Action prove_action = { .type = ACTION_PROVE };

/* Done once it has a result, or has given none twice. */
static Progress await_proof(Decision *d, const char *when) {
        const Outcome *outcome = facts_outcome(d->f, ACTION_PROVE, NULL);

        if (outcome && (outcome->last_status == STATUS_DONE || outcome->failures >= TRIES))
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

static Progress try_again(Decision *d, const Outcome *outcome, const char *failures) {
        if (await_uptime(d, outcome->time + poll_interval(d, RECHECK)) == PROGRESS_DONE)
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
                return try_again(d, outcome, cause);

        /* A right result at the next try would not make up for a wrong one. */
        return attempt_blame_driver(d, "it failed validation", "Driver %s did not pass validation. %s", attempt->target,
                                    cause);
}
