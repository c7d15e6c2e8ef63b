#include "core/gate.h"

/* dnf's lists are refreshed by the survey itself, and a mirror that was half published sends no event. */
#define SURVEY_INTERVAL (6 * USEC_PER_HOUR)
#define SURVEY_RETRY (30 * USEC_PER_MINUTE)

static usec_t next_survey(const Pending *pending) {
        return pending->surveyed + (pending->objection ? SURVEY_RETRY : SURVEY_INTERVAL);
}

static bool is_running(const Facts *f) {
        FOREACH(outcome, f->outcomes)
                if (outcome->type == ACTION_SURVEY && outcome->status == STATUS_RUNNING)
                        return true;
        return false;
}

bool gate_is_surveyed(const Facts *f) {
        const Pending *pending = &f->driver->pending;

        return pending->current && f->now >= pending->surveyed && f->now < next_survey(pending) && !is_running(f);
}

void gate_tend(Decision *d) {
        const Facts *f = d->f;
        bool wanted = f->settings.upgrades == UPGRADES_GATE;

        /* An attempt installs what was surveyed before it began. */
        if (!f->driver || f->driver->transaction.sign || d->next.attempt.upgrade || d->next.attempt.order ||
            (d->next.attempt.id && d->next.state != STATE_FAILED) || is_running(f))
                return;

        /* A policy that cannot be read now must not open the gate. */
        if (wanted ? gate_is_surveyed(f) : !f->driver->pending.gated || !settings_are_whole(f)) {
                if (wanted)
                        wake_on(d, next_survey(&f->driver->pending));
                return;
        }

        const char *target = wanted ? "gate" : "follow";
        const Outcome *outcome = facts_outcome(f, ACTION_SURVEY, target);

        want(d, (Action){ .type = ACTION_SURVEY, .target = target });
        if (outcome && outcome->failures > 0 && d->next.state != STATE_FAILED)
                stay(d, "Cannot %s the gate: %s.", wanted ? "keep" : "lift", outcome->detail);
}
