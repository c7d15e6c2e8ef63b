#include "core/repair/explain.h"
#include "base/sentence.h"
#include "core/repair/steps.h"
#include "core/upgrade/rejection.h"
#include "core/upgrade/upgrade.h"

Diagnosis diagnosis_of(const Decision *d) {
        assert(d->f->diagnosis);

        return diagnosis_with_proof(d->arena, d->f->diagnosis, d->next.failed_proof);
}

static void add_count(Arena *arena, Strings *parts, const char *verb, size_t n, const char *one, const char *many) {
        if (n > 0)
                APPEND(arena, *parts, arena_printf(arena, "%s %zu %s", verb, n, n == 1 ? one : many));
}

static void add_evictions(Arena *arena, const Plan *plan, Strings *parts) {
        size_t n_pods = 0;

        FOREACH(entry, plan->pods)
                if (entry->action == POD_EVICT)
                        n_pods++;

        add_count(arena, parts, "evict", n_pods, "pod", "pods");
        add_count(arena, parts, "requeue or cancel", plan->jobs.n, "job", "jobs");
}

static void add_stops(Arena *arena, const Plan *plan, Strings *parts) {
        add_count(arena, parts, "stop", plan->containers.n, "container", "containers");
        add_count(arena, parts, "end", plan->processes.n, "process", "processes");

        if (plan->units.n == 1)
                APPEND(arena, *parts, arena_printf(arena, "stop %s", plan->units.items[0]));
        else
                add_count(arena, parts, "stop", plan->units.n, "unit", "units");
}

static void add_change(Arena *arena, const Goal *goal, Strings *parts) {
        static const char *const changes[] = {
                [REMEDY_REFRESH] = "regenerate the driver's files",
                [REMEDY_BUILD] = "build the module",
                [REMEDY_LOAD] = "load the module",
                [REMEDY_RELOAD] = "reload the module",
                [REMEDY_REBOOT] = "reboot",
                [REMEDY_MANUAL] = NULL,
        };

        if (goal->options.upgrade)
                APPEND(arena, *parts, arena_printf(arena, "install driver %s", goal->name));

        if (goal->options.under_bridge)
                APPEND(arena, *parts, "keep jobs starting on the bridge");
        else if (goal->options.rollback_to && !goal->options.upgrade)
                APPEND(arena, *parts, arena_printf(arena, "load the kept driver %s", goal->name));
        else if (changes[goal->remedy])
                APPEND(arena, *parts, changes[goal->remedy]);
}

static const char *describe_plan(const Decision *d) {
        State state = d->next.state;
        Strings parts = {};

        if (d->goal.remedy == REMEDY_NONE)
                return NULL;

        if (state == STATE_WAITING)
                add_evictions(d->arena, &d->plan, &parts);
        if (state <= STATE_DRAINING)
                add_stops(d->arena, &d->plan, &parts);
        add_change(d->arena, &d->goal, &parts);

        if (parts.n <= 1)
                return strings_join(d->arena, parts, "");

        const char *last = parts.items[--parts.n];
        return arena_printf(d->arena, "%s and %s", strings_join(d->arena, parts, ", "), last);
}

const char *next_of(const Decision *d) {
        const Attempt *attempt = &d->next.attempt;

        switch (d->next.state) {
        case STATE_WAITING:
                /* With no plan, the moves are not known. */
                if (remedy_disturbs(d->goal.remedy) && d->plan.remedy == REMEDY_NONE)
                        return NULL;
                return describe_plan(d);
        case STATE_DRAINING:
        case STATE_QUIESCING:
                return d->plan.remedy == REMEDY_NONE ? NULL : describe_plan(d);
        case STATE_UPGRADING:
                if (step_is_ahead(attempt, STEP_REBOOT))
                        return "reboot";
                return step_is_ahead(attempt, STEP_RELOAD) ? "reload the module" : "test the driver";
        case STATE_RELOADING:
                return "test the driver";
        case STATE_REBOOTING:
                return "test the driver, after the boot";
        case STATE_VALIDATING:
                return "start what was stopped, and give the host back";
        default:
                return "";
        }
}

bool request_is_accepted(Arena *arena, const Record *record, Verb verb) {
        Record copy = *record;

        return request_apply(arena, &copy, &(Request){ .verb = verb }, "none", &(Error){}) >= 0;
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

const char *error_of(Arena *arena, const Record *record) {
        return advice_format(arena, record->repair.error, repair_command(arena, record));
}

const char *reason_of(const Decision *d) {
        return advice_format(d->arena, d->wait.reason, repair_command(d->arena, &d->next));
}

/* Why asking for a repair would not help, or NULL. The command that we advise gets past a pause and a failure. */
static const char *explain_hold_up(Blockers blockers) {
        const char *text = NULL;

        FOREACH(blocker, blockers) {
                if (blocker->type == BLOCKER_DRIVER_REJECTED)
                        return "The installed driver is rejected, so no repair loads it.";
                if (blocker->type != BLOCKER_PAUSED && blocker->type != BLOCKER_REPAIR_FAILED)
                        text = "The repair waits for the blockers that `lockstepctl status` names.";
        }
        return text;
}

void findings_format_advice(Arena *arena, Diagnosis *diagnosis, const char *command, Blockers blockers) {
        const char *hold_up = explain_hold_up(blockers);
        Diagnosis adapted = {};

        FOREACH(finding, diagnosis->findings) {
                Finding copy = *finding;

                if (hold_up && finding->advice.repair_purpose)
                        copy.advice = ADVICE(SENTENCES(arena, finding->advice.text, hold_up));
                else
                        copy.advice = ADVICE(advice_format(arena, finding->advice, command));
                APPEND(arena, adapted.findings, copy);
        }
        diagnosis->findings = adapted.findings;
}

bool reason_repeats(Arena *arena, const char *reason, Blockers blockers, const Diagnosis *diagnosis) {
        FOREACH(blocker, blockers)
                if (streq(reason, blocker_explain(arena, blocker).text))
                        return true;
        return streq(reason, diagnosis_explain(arena, diagnosis).text);
}

Blocker blocker_of_failure(Arena *arena, const Record *record) {
        Blocker blocker =
                blocker_make(BLOCKER_REPAIR_FAILED, "host", or_else(error_of(arena, record), "The repair failed."));

        if (!record_has_rollback(record) && request_is_accepted(arena, record, VERB_ROLLBACK))
                blocker.advice.text = SENTENCES(arena, blocker.advice.text,
                                                arena_printf(arena, "To go back to driver %s: `lockstepctl rollback`.",
                                                             rollback_on_offer(record).to));
        return blocker;
}

Blocker blocker_of_pause(Arena *arena, const Record *record) {
        Blocker blocker =
                blocker_make(BLOCKER_PAUSED, "host",
                             arena_printf(arena, "Repairs are paused on this host (%s).", record->pause_reason));

        blocker.needs_person = record->paused_until == 0;
        return blocker;
}

Blocker blocker_of_rejection(Arena *arena, const Record *record, const Rejection *rejection) {
        const char *way_out = "The host waits for a fixed version, and takes any other that is installed.";
        Blocker blocker = blocker_make(BLOCKER_DRIVER_REJECTED, rejection->version,
                                       rejection_describe_installed(arena, rejection));

        if (request_is_accepted(arena, record, VERB_ROLLBACK))
                way_out = arena_printf(arena, "To go back to driver %s: `lockstepctl rollback`.",
                                       rollback_on_offer(record).to);

        blocker.advice.text =
                SENTENCES(arena, "A reboot would load it.", way_out, rejection_advise_approval(arena, rejection));
        return blocker;
}

Blockers blockers_of_service(Arena *arena, const Record *record, Remedy remedy, Blockers shown) {
        Blockers blockers = {};

        if (record->state == STATE_FAILED && !record->repair.retry)
                APPEND(arena, blockers, blocker_of_failure(arena, record));
        if (record->paused && remedy != REMEDY_NONE && !state_has_steps(record->state))
                APPEND(arena, blockers, blocker_of_pause(arena, record));

        FOREACH(blocker, shown)
                APPEND(arena, blockers, *blocker);
        return blockers;
}

void plan_add_service_blockers(Arena *arena, Plan *plan, Blockers of_service, State state, const char *command) {
        Blockers all = {};

        FOREACH(blocker, of_service)
                if (state_has_steps(state) || blocker_traits(blocker)->beyond_plan)
                        blockers_add(arena, &all, *blocker);

        /* Once an attempt has begun, the service's blockers are the only ones that count. */
        if (state_has_steps(state))
                plan->uncertain = false;
        else
                FOREACH(blocker, plan->blockers)
                        blockers_add(arena, &all, *blocker);

        FOREACH(blocker, all)
                blocker->advice = ADVICE(advice_format(arena, blocker->advice, command));

        plan->blockers = all;
        plan->blocked = all.n > 0;
}
