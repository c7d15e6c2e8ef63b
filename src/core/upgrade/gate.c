#include "core/upgrade/gate.h"
#include "core/repair/steps.h"
#include "core/upgrade/choice.h"
#include "core/upgrade/rollback.h"

/* dnf's lists are refreshed by the survey itself, and a mirror that was half published sends no event. */
#define SURVEY_INTERVAL (6 * USEC_PER_HOUR)
#define SURVEY_RETRY (30 * USEC_PER_MINUTE)

static usec_t next_survey(const Pending *pending) {
        usec_t next = pending->surveyed + (pending->blocker ? SURVEY_RETRY : SURVEY_INTERVAL);

        if (pending->ripe_at > pending->surveyed)
                return MIN(next, pending->ripe_at);
        return next;
}

const char *gate_choice(const Decision *d) {
        const Settings *settings = &d->f->settings;
        Choice choice = { .version = settings->version, .min_age = settings->min_age, .rollback = settings->rollback };

        FOREACH(rejection, d->next.rejections)
                APPEND(d->arena, choice.rejected, rejection->version);
        return choice_format(d->arena, &choice);
}

const Outcome *gate_survey_outcome(const Facts *f) {
        return facts_outcome(f, ACTION_SURVEY, "gate");
}

bool survey_is_running(const Facts *f) {
        FOREACH(outcome, f->outcomes)
                if (outcome->type == ACTION_SURVEY && outcome->status == STATUS_RUNNING)
                        return true;
        return false;
}

bool gate_is_surveyed(const Decision *d) {
        const Facts *f = d->f;
        const Pending *pending = &f->driver->pending;

        if (!pending->current || survey_is_running(f))
                return false;
        if (!streq(pending->choice, gate_choice(d)))
                return false;
        return f->now >= pending->surveyed && f->now < next_survey(pending);
}

static bool may_survey(const Decision *d) {
        const Attempt *attempt = &d->next.attempt;

        if (!d->f->driver || d->f->driver->transaction.sign || survey_is_running(d->f))
                return false;

        /* The policy may have Version=. */
        if (attempt->operation.id || settings_are_being_read(d->f))
                return false;

        if (rollback_is_due(&d->next) && record_is_repairing(&d->next))
                return false;

        /* An attempt installs what was surveyed before its first eviction. */
        if (state_has_steps(d->next.state) && attempt_will_upgrade(attempt))
                return step_is_ahead(attempt, STEP_AWAIT_BLOCKERS);
        return !attempt->id || d->next.state == STATE_FAILED;
}

static void want_survey(Decision *d, const char *upgrades, const char *verb) {
        const Outcome *outcome = facts_outcome(d->f, ACTION_SURVEY, upgrades);
        Action survey = { .type = ACTION_SURVEY, .target = upgrades };

        APPEND(d->arena, survey.arguments, arena_printf(d->arena, CHOICE_VARIABLE "=%s", or_else(gate_choice(d), "")));
        want(d, survey);

        if (outcome && outcome->failures > 0 && d->next.state != STATE_FAILED)
                wait_because(d, "Cannot %s the gate: %s.", verb, outcome->detail);
}

static void keep_gate(Decision *d) {
        if (gate_is_surveyed(d))
                wake_on(d, next_survey(&d->f->driver->pending));
        else
                want_survey(d, "gate", "keep");
}

/* A policy that cannot be read now must not open the gate. A 403 is no sign that there is none. */
static bool may_lift(const Facts *f) {
        if (f->settings.error)
                return false;
        return f->settings.upgrades_set_by_host || settings_are_complete(f);
}

static void lift_gate(Decision *d) {
        const char *error = settings_source(d->f)->error;

        if (may_lift(d->f))
                want_survey(d, "follow", "lift");
        else if (error && streq(d->reason, ""))
                wait_because(d,
                             "The gate stays up, because the cluster's policy cannot be read. %s. To lift it, set "
                             "Upgrades=follow in this host's configuration.",
                             error);
}

void gate_sync(Decision *d) {
        if (!may_survey(d))
                return;

        if (d->f->settings.upgrades == UPGRADES_GATE)
                keep_gate(d);
        else if (d->f->driver->pending.gated)
                lift_gate(d);
}
