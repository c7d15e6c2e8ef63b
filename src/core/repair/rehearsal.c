/* The attempt takes the loaded module for outdated, and so runs the steps of any reload. Three things are added: it
 * notes what the GPUs have, it loads the kept driver before the installed one, and its result compares the GPUs.
 *
 * It never reboots and never installs. The version has been proven on this host, so blame.c rejects nothing. */

#include "core/repair/rehearsal.h"
#include "base/sentence.h"
#include "core/repair/attempt.h"
#include "core/repair/operation.h"
#include "core/repair/steps.h"
#include "core/upgrade/rejection.h"

/* Most steps have nothing to do, and are not listed. */
#define SHORTEST_LISTED (100 * USEC_PER_MSEC)

#define FOUND_FAULT "The rehearsal has found a fault, and the host is back in service."
#define NO_RELOAD "This host cannot reload its driver. For the cause: `lockstepctl check`."

static const char *find_obstacle(Arena *arena, const Facts *f, const Record *r) {
        const char *loaded = f->driver->loaded;

        if (!loaded || !diagnosis_is_healthy(f->diagnosis) || !driver_is_in_step(f->driver))
                return "It needs a driver that works, and no upgrade that waits for a reload. See: `lockstepctl "
                       "check`.";
        if (r->proven && !streq(r->proven, loaded))
                return arena_printf(arena, "Driver %s has yet to be proved on this host.", loaded);
        if (rejection_covering(r, loaded, r->loaded_revision) || rejection_of_incoming(r, f->driver))
                return arena_printf(arena, "Driver %s is rejected.", loaded);
        if (f->driver->operator_root || remedy_for_outdated_module(f->driver) != REMEDY_RELOAD)
                return NO_RELOAD;
        return NULL;
}

const char *rehearsal_blocker(Arena *arena, const Facts *f, const Record *r) {
        const char *obstacle = rehearsal_is_wanted(r) ? find_obstacle(arena, f, r) : NULL;

        return obstacle ? SENTENCES(arena, "A rehearsal is not possible now.", obstacle) : NULL;
}

bool rehearsal_aim(Arena *arena, const Facts *f, const Record *r, Goal *goal) {
        bool begins = rehearsal_is_wanted(r) && !find_obstacle(arena, f, r);

        goal->options.reload = begins || (attempt_rehearses(&r->attempt) && !record_has_rollback(r));
        if (begins) {
                goal->remedy = REMEDY_RELOAD;
                goal->options.module_is_outdated = true;
                goal->cause = "A rehearsal was requested.";
        }
        return goal->options.reload;
}

void rehearsal_enlist(Decision *d) {
        Attempt *attempt = &d->next.attempt;

        if (!d->goal.options.reload)
                return;

        attempt->module_is_outdated = true;
        attempt->rehearsal = (Rehearsal){ .version = attempt->target, .step_began = d->f->now };
}

Progress rehearsal_check(Decision *d) {
        const DriverFacts *driver = d->f->driver;
        Attempt *attempt = &d->next.attempt;

        if (!attempt_rehearses(attempt))
                return PROGRESS_DONE;

        bool is_upgraded = !streq(d->f->diagnosis->versions.libraries, attempt->target);
        if (attempt->stage != STAGE_COMMITTED) {
                if (is_upgraded)
                        return attempt_back_out(d, "The driver has been upgraded during the rehearsal.");
                if (!d->next.repair.options.reload)
                        return attempt_back_out(d, "The rehearsal has been disarmed.");

                /* A boot is not the reload that was asked for. */
                attempt->module_is_outdated = driver->loaded;
        }

        /* With no module left, validation loads one. */
        Remedy remedy = remedy_due(d->f, &d->next);
        if (!is_upgraded && (remedy > REMEDY_RELOAD || remedy == REMEDY_BUILD))
                return attempt_back_out(d, NO_RELOAD);
        return PROGRESS_DONE;
}

static Progress take_snapshot(Decision *d, Snapshot *ret) {
        const Outcome *outcome = settings_ask(d, SETTINGS_SNAPSHOT);

        if (!outcome)
                return wait_because(
                        d, "Listing the GPUs and their settings, to compare them before and after the reload.");

        if (outcome->status == STATUS_DONE)
                *ret = snapshot_parse(d->arena, outcome->detail);
        else
                *ret = (Snapshot){ .failure = or_else(outcome->detail, "no answer came") };
        return PROGRESS_DONE;
}

Progress step_note_gpus(Decision *d) {
        return take_snapshot(d, &d->next.attempt.rehearsal.before);
}

Progress step_try_kept(Decision *d) {
        Attempt *attempt = &d->next.attempt;

        if (!attempt_rehearses(attempt))
                return PROGRESS_DONE;

        const char *blocker = kept_driver_blocker(d->arena, d->f, attempt->target);
        if (!blocker)
                return step_reload(d);

        attempt->rehearsal.kept = arena_printf(d->arena, "The kept driver was not tried: %s.", blocker);
        return PROGRESS_DONE;
}

static void note_fault(Decision *d, const char *fault) {
        Rehearsal *rehearsal = &d->next.attempt.rehearsal;

        rehearsal->faults = SENTENCES(d->arena, rehearsal->faults, fault);
}

Progress rehearsal_cut_short(Decision *d, const char *cause) {
        note_fault(d, cause);
        d->next.attempt.module_is_outdated = false;
        d->next.repair.error = ADVICE(NULL);
        return attempt_skip_to_validation(d);
}

Progress rehearsal_take_result(Decision *d, const Outcome *outcome) {
        Attempt *attempt = &d->next.attempt;
        const char *failure = arena_printf(d->arena, "%s.", or_else(outcome->detail, ""));

        if (outcome->status == STATUS_DEFERRED)
                return operation_try_again(d, outcome);
        if (outcome->status == STATUS_REFUSED)
                return attempt_back_out(d, "%s", failure);

        /* The version does not show it, but the GPUs may have lost their settings. */
        attempt_commit(d);
        if (outcome->status == STATUS_UNKNOWN)
                return operation_try_again(d, outcome);

        if (step_is_current(attempt, STEP_TRY_KEPT)) {
                if (outcome->status == STATUS_DONE)
                        attempt->rehearsal.kept = "The way back works: the kept driver loads.";
                else
                        note_fault(d, failure);
                return steps_advance(d);
        }

        if (outcome->status != STATUS_DONE)
                return rehearsal_cut_short(d, failure);

        attempt->rehearsal.has_reloaded = true;
        attempt->module_is_outdated = false;
        d->next.loaded_revision = NULL;
        return steps_advance(d);
}

void rehearsal_forget(Record *r) {
        if (attempt_rehearses(&r->attempt))
                r->attempt.module_is_outdated = false;

        r->attempt.rehearsal = (Rehearsal){};
        r->repair.options.reload = false;
}

void rehearsal_time_step(Decision *d) {
        Attempt *attempt = &d->next.attempt;
        Rehearsal *rehearsal = &attempt->rehearsal;

        if (!attempt_rehearses(attempt))
                return;

        usec_t length = d->f->now - MIN(rehearsal->step_began, d->f->now);
        if (length >= SHORTEST_LISTED)
                APPEND(d->arena, rehearsal->times, { attempt->steps.items[attempt->cursor], length });
        rehearsal->step_began = d->f->now;
}

static const char *describe_times(Arena *arena, const Rehearsal *rehearsal) {
        Strings parts = {};

        FOREACH(time, rehearsal->times)
                APPEND(arena, parts,
                       arena_printf(arena, "%s %.1fs", name_of(&step_names, time->step),
                                    (double) time->length / USEC_PER_SEC));

        if (parts.n == 0)
                return NULL;
        return arena_printf(arena, "Time of each step: %s. The other steps took less than 0.1s each.",
                            strings_join(arena, parts, ", "));
}

Progress rehearsal_judge(Decision *d, Result *result, Advice *message) {
        const Rehearsal *rehearsal = &d->next.attempt.rehearsal;
        const char *faults = rehearsal->faults;
        Arena *arena = d->arena;
        Snapshot after;

        if (!attempt_rehearses(&d->next.attempt) || *result != RESULT_REPAIRED)
                return PROGRESS_DONE;
        if (take_snapshot(d, &after) != PROGRESS_DONE)
                return PROGRESS_WAITING;

        if (!faults && !rehearsal->has_reloaded)
                faults = "The reload did not end, since the host went down or somebody unloaded the driver.";

        const char *differences = snapshot_compare(arena, &rehearsal->before, &after);
        if (faults || differences)
                *result = RESULT_DIFFERS;

        const char *verdict = *result == RESULT_DIFFERS ? FOUND_FAULT : "The rehearsal has passed.";
        const char *same = arena_printf(arena, "The GPUs are as before (%s).", snapshot_count(arena, &after));

        message->text = SENTENCES(arena, verdict, faults, or_else(differences, same), message->text, rehearsal->kept,
                                  describe_times(arena, rehearsal));
        return PROGRESS_DONE;
}
