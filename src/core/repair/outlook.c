#include "core/repair/outlook.h"
#include "core/upgrade/upgrade.h"

DEFINE_NAMES(outlook_names, "unknown", "settled", "busy", "needs-person");

static bool is_paused_for_good(const Record *r) {
        return r->paused && r->paused_until == 0;
}

/* For a repair that is wanted, and has not begun. */
static Outlook outlook_of_wait(const Decision *d) {
        const Record *r = &d->next;

        if (!d->reason)
                return OUTLOOK_UNKNOWN;
        if (is_paused_for_good(r))
                return OUTLOOK_NEEDS_PERSON;

        FOREACH(blocker, d->blockers)
                if (blocker_traits(blocker)->needs_person)
                        return OUTLOOK_NEEDS_PERSON;
        return OUTLOOK_BUSY;
}

static Outlook outlook_of_idle(const Decision *d) {
        const Facts *f = d->f;
        const Record *r = &d->next;

        if (!d->reason || !f->diagnosis || f->diagnosis->verdict == VERDICT_UNKNOWN)
                return OUTLOOK_UNKNOWN;
        if (settings_are_being_read(f))
                return OUTLOOK_UNKNOWN;
        if (fleet_slot_kept_for(&r->fleet))
                return OUTLOOK_NEEDS_PERSON;
        if (f->diagnosis->verdict == VERDICT_ABSENT)
                return OUTLOOK_SETTLED;

        bool is_failing = verdict_is_failing(f->diagnosis->verdict);
        bool awaits_survey = f->settings.upgrades == UPGRADES_GATE && !gate_is_surveyed(d);
        /* A survey that only repeats the last is no news, so that it costs no write to the Node. */
        if (awaits_survey && !is_failing)
                return gate_repeats_survey(d) ? OUTLOOK_UNKNOWN : OUTLOOK_BUSY;

        /* An idle host that has something to do is paused, only reports, or has a fault that no repair fixes. */
        Goal goal = goal_for(d->arena, f, r);
        if (!is_failing && !goal.options.upgrade && !f->diagnosis->bridged)
                return OUTLOOK_SETTLED;
        if (r->paused && r->paused_until > 0)
                return OUTLOOK_BUSY;
        return OUTLOOK_NEEDS_PERSON;
}

Outlook outlook_of(const Decision *d) {
        const Record *r = &d->next;

        if (state_has_steps(r->state) || r->repair.cancel)
                return OUTLOOK_BUSY;
        if (r->state == STATE_IDLE)
                return outlook_of_idle(d);
        if (r->state == STATE_FAILED && !r->repair.retry)
                return OUTLOOK_NEEDS_PERSON;
        return outlook_of_wait(d);
}
