#include "core/repair/standing.h"
#include "base/sentence.h"
#include "core/upgrade/rejection.h"
#include "core/upgrade/upgrade.h"

bool request_is_accepted(Arena *arena, const Record *record, Verb verb) {
        Record copy = *record;

        return request_apply(arena, &copy, &(Request){ .verb = verb }, "trial", &(Error){}) >= 0;
}

const char *repair_command(Arena *arena, const Record *record) {
        Record copy = *record;

        /* A cancel ends in a pause. */
        if (record_is_being_cancelled(record))
                return "lockstepctl cancel --wait && lockstepctl resume && " REPAIR_COMMAND;

        /* A resume would start the retry that waits, and a second one would then be refused. */
        if (record->paused && record->repair.retry)
                return "lockstepctl disarm && lockstepctl resume && lockstepctl retry";

        record_resume(&copy);
        const char *command = request_is_accepted(arena, &copy, VERB_REPAIR) ? REPAIR_COMMAND : "lockstepctl retry";

        if (record->paused)
                return arena_printf(arena, "lockstepctl resume && %s", command);
        return command;
}

const char *advice_adapt(Arena *arena, const char *text, const char *command) {
        if (!text)
                return NULL;
        return text_replace(arena, text, REPAIR_COMMAND, command);
}

void blockers_adapt(Arena *arena, Blockers *blockers, const char *command) {
        Blockers adapted = {};

        FOREACH(blocker, *blockers) {
                Blocker copy = *blocker;

                copy.message = advice_adapt(arena, blocker->message, command);
                copy.advice = advice_adapt(arena, blocker->advice, command);
                APPEND(arena, adapted, copy);
        }
        *blockers = adapted;
}

void findings_adapt(Arena *arena, Diagnosis *diagnosis, const char *command) {
        Diagnosis adapted = {};

        FOREACH(finding, diagnosis->findings) {
                Finding copy = *finding;

                copy.advice = advice_adapt(arena, finding->advice, command);
                APPEND(arena, adapted.findings, copy);
        }
        diagnosis->findings = adapted.findings;
}

bool reason_repeats(Arena *arena, const char *reason, Blockers blockers, const Diagnosis *diagnosis) {
        FOREACH(blocker, blockers)
                if (streq(reason, blocker_explain(arena, blocker)))
                        return true;
        return streq(reason, diagnosis_explain(arena, diagnosis));
}

Blocker blocker_of_failure(Arena *arena, const Record *record) {
        Blocker blocker =
                blocker_make(BLOCKER_REPAIR_FAILED, "host", or_else(record->repair.error, "The repair failed."));

        if (!record_has_rollback(record) && request_is_accepted(arena, record, VERB_ROLLBACK))
                blocker.advice = SENTENCES(arena, blocker.advice,
                                           arena_printf(arena, "To go back to driver %s: lockstepctl rollback",
                                                        rollback_on_offer(record).to));
        return blocker;
}

Blocker blocker_of_pause(Arena *arena, const Record *record) {
        return blocker_make(BLOCKER_PAUSED, "host",
                            arena_printf(arena, "Repairs are paused on this host (%s).", record->pause_reason));
}

Blocker blocker_of_rejection(Arena *arena, const Record *record, const Rejection *rejection) {
        const char *way_out = "Install another version.";
        Blocker blocker = blocker_make(BLOCKER_DRIVER_REJECTED, rejection->version,
                                       rejection_describe_installed(arena, rejection));

        if (request_is_accepted(arena, record, VERB_ROLLBACK))
                way_out = arena_printf(arena, "To go back to driver %s: lockstepctl rollback", record->way_back);

        blocker.advice = SENTENCES(arena, way_out, rejection_advise_approval(arena, rejection));
        return blocker;
}

Standing standing_of(Arena *arena, const Record *record, Remedy remedy, Blockers blockers) {
        Standing standing = {
                .repair_command = repair_command(arena, record),
                .under_way = state_has_steps(record->state),
        };

        if (record->state == STATE_FAILED && !record->repair.retry)
                blockers_add(arena, &standing.blockers, blocker_of_failure(arena, record));
        if (record->paused && remedy != REMEDY_NONE && !standing.under_way)
                blockers_add(arena, &standing.blockers, blocker_of_pause(arena, record));
        blockers_adapt(arena, &standing.blockers, standing.repair_command);

        FOREACH(blocker, blockers)
                blockers_add(arena, &standing.blockers, *blocker);
        return standing;
}

void plan_add_standing(Arena *arena, Plan *plan, const Standing *standing) {
        Blockers all = {};

        FOREACH(blocker, standing->blockers)
                if (standing->under_way || blocker_traits(blocker)->beyond_plan)
                        blockers_add(arena, &all, *blocker);

        if (standing->under_way)
                plan->uncertain = false;
        else {
                blockers_adapt(arena, &plan->blockers, standing->repair_command);
                FOREACH(blocker, plan->blockers)
                        blockers_add(arena, &all, *blocker);
        }

        plan->blockers = all;
        plan->blocked = all.n > 0;
}
