#include "core/repair/gate.h"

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

/* A policy that cannot be read now must not open the gate. A 403 is no sign that there is none. */
static bool may_lift(const Facts *f) {
        return settings_are_whole(f) || (f->settings.upgrades_set_by_host && !f->settings.error);
}

void gate_tend(Decision *d) {
        const Facts *f = d->f;
        bool wanted = f->settings.upgrades == UPGRADES_GATE;

        /* An attempt installs what was surveyed before it began. */
        if (!f->driver || f->driver->transaction.sign || d->next.attempt.upgrade || d->next.attempt.order ||
            (d->next.attempt.id && d->next.state != STATE_FAILED) || is_running(f))
                return;

        if (wanted && gate_is_surveyed(f)) {
                wake_on(d, next_survey(&f->driver->pending));
                return;
        }
        if (!wanted && !f->driver->pending.gated)
                return;
        if (!wanted && !may_lift(f)) {
                if (streq(d->reason, "") && f->cluster.policy_source.error)
                        stay(d,
                             "The gate stays up, because the cluster's policy cannot be read. %s. To lift it, set "
                             "Upgrades=follow in this host's configuration.",
                             f->cluster.policy_source.error);
                return;
        }

        const char *target = wanted ? "gate" : "follow";
        const Outcome *outcome = facts_outcome(f, ACTION_SURVEY, target);

        want(d, (Action){ .type = ACTION_SURVEY, .target = target });
        if (outcome && outcome->failures > 0 && d->next.state != STATE_FAILED)
                stay(d, "Cannot %s the gate: %s.", wanted ? "keep" : "lift", outcome->detail);
}
