#include <inttypes.h>

#include "core/plan/host.h"
#include "core/repair/hooks.h"
#include "core/repair/rejection.h"
#include "core/repair/steps.h"

#define ORDERS_MAX 3
#define RECHECK (2 * USEC_PER_SEC)

/* What keeps the driver from counting as whole, or NULL. */
static const char *flaw(Decision *d) {
        const DriverFacts *driver = d->f->driver;
        const Diagnosis *diagnosis = d->f->diagnosis;
        const Attempt *attempt = &d->next.attempt;
        uint64_t gpus = driver_working_gpus(driver);

        if (diagnosis->verdict != VERDICT_OK || (attempt->remedy == REMEDY_REFRESH && diagnosis->remedy != REMEDY_NONE))
                return diagnosis_explain_errors(d->arena, diagnosis);

        if (gpus < attempt->gpus)
                return arena_printf(d->arena, "The driver shows %" PRIu64 " of %" PRIu64 " GPUs.", gpus, attempt->gpus);

        return driver->smi.fabric_pending ? "nvidia-smi does not show every GPU's fabric as ready." : NULL;
}

/* An initramfs that stays stale must not be rebuilt again and again until the timeout. */
static bool may_order_again(const Facts *f) {
        size_t n = 0;

        FOREACH(outcome, f->outcomes)
                n += outcome->type == ACTION_RUN_OPERATION && outcome->status != STATUS_DEFERRED;
        return n < ORDERS_MAX;
}

bool partitions_are_back(Decision *d) {
        Attempt *attempt = &d->next.attempt;

        if (attempt->partitions > 0 && !have_usage(d))
                return false;

        if (attempt->partitions > 0 && d->f->usage->partitions.n < attempt->partitions) {
                poll_usage(d, RECHECK);
                stay(d, "Of %" PRIu64 " MIG instances, sets of virtual functions and mediated devices, %zu are back.",
                     attempt->partitions, d->f->usage->partitions.n);
                return false;
        }

        attempt->partitions = 0;
        return true;
}

static State validate(Decision *d) {
        const Facts *f = d->f;
        Record *r = &d->next;

        if (!have_driver(d))
                return looking(d);

        /* Another package run is no fault of this driver's, however long it takes. */
        if (f->driver->transaction.sign) {
                r->entered = f->uptime;
                wake_at(d, f->uptime + MAX(f->settings.validate_timeout / 4, RECHECK));
                return stay(d, "%s", diagnosis_explain(d->arena, f->diagnosis));
        }

        Remedy remedy = f->diagnosis->remedy;
        if (remedy_disturbs(remedy) && !streq(f->diagnosis->versions.libraries, r->attempt.target)) {
                if (!remedy_disturbs(r->attempt.remedy))
                        return back_out(d, "The driver was upgraded again.");
                attempt_aim(d);
                return attempt_first_state(d);
        }

        /* Services and hooks before CDI specs, which list their sockets and MIG instances. */
        bool is_up = f->driver->loaded && f->driver->device_nodes.n == 0;
        bool is_new = r->attempt.remedy != REMEDY_REFRESH && !driver_incoming_version(f->driver);
        if (is_up && (!start_again(d, UNDO_SERVICE, true) || (is_new && hooks_await(d, HOOK_LOADED) != STATUS_DONE)))
                return looking(d);

        const char *why = flaw(d);
        if (!why) {
                /* The MIG manager is an operand, and is paused until the next state. */
                bool restored_here = !r->attempt.node_uid || (hooks_have(&f->hooks, HOOK_LOADED) && !mig_is_managed(f));
                if ((restored_here && !partitions_are_back(d)) || hooks_await(d, HOOK_VALIDATE) != STATUS_DONE)
                        return looking(d);

                r->attempt.ending = RESULT_REPAIRED;
                r->attempt.target = f->driver->loaded;
                rejection_note_validated(d->arena, r, r->attempt.target);
                return STATE_RESTORING;
        }

        if (remedy == REMEDY_LOAD || remedy == REMEDY_REFRESH) {
                if (may_order_again(f) && rested(d) && !expired(d, f->settings.validate_timeout)) {
                        order_place(d, task_for(remedy));
                        return looking(d);
                }
                if (r->repair.setback)
                        why = arena_printf(d->arena, "%s %s.", why, r->repair.setback);
        }

        poll_driver(d, RECHECK);
        return stay(d, "%s", why);
}

/* It has a deadline of its own, and its answer is the better cause. */
static bool awaits_first_answer_of_hook(const Decision *d) {
        FOREACH(action, d->actions) {
                const Outcome *outcome = facts_outcome(d->f, action->type, action->target);

                if (action->type == ACTION_RUN_HOOKS && (!outcome || outcome->failures == 0))
                        return true;
        }
        return false;
}

State step_validating(Decision *d) {
        Record *r = &d->next;
        usec_t timeout = d->f->settings.validate_timeout;

        r->attempt.taken_apart |= remedy_disturbs(r->attempt.remedy);
        /* Nothing was tried while the daemon was away. */
        r->entered = MAX(r->entered, d->f->started);

        if (r->attempt.order) {
                const Outcome *outcome = order_await(d);
                if (!outcome)
                        return looking(d);

                r->repair.setback = outcome->status == STATUS_DONE ? NULL : outcome->detail;
                r->repair.not_before = d->f->uptime + poll_interval(d, RECHECK);
        }

        State next = validate(d);
        if (next != STATE_VALIDATING || r->attempt.order || !d->reason || awaits_first_answer_of_hook(d) ||
            !expired(d, timeout))
                return next;

        attempt_reject_target(d, "it failed validation");
        return give_up(d, "Driver %s did not pass validation within ValidateTimeout=%s. %s", r->attempt.target,
                       timespan_format(d->arena, timeout), d->reason);
}
