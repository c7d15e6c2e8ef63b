#include "core/fleet/cordon.h"
#include "core/fleet/slots.h"
#include "core/repair/steps.h"

static void leave_failed(Decision *d) {
        Record *r = &d->next;

        attempt_aim(d);
        r->attempt.cordon_seen = false;
        r->repair.retry = false;
        r->repair.setback = NULL;
        r->repair.not_before = 0;
}

static State queue_anew(Decision *d) {
        Record *r = &d->next;

        leave_failed(d);
        r->repair.requested = true;
        if (!r->attempt.node_uid) {
                r->attempt = (Attempt){};
                return STATE_WAITING;
        }

        r->attempt.taken_apart = false;
        return back_out(d, "The slot or the Node of the attempt that failed is gone, so the repair queues again.");
}

static bool still_has_host(const Decision *d) {
        const Attempt *attempt = &d->next.attempt;

        if (!attempt->node_uid)
                return remedy_disturbs(attempt->remedy);
        return attempt_node(d->f, attempt) && slot_held(d->f, attempt);
}

/* A retry waits here for all that a new repair would wait for, so that the node stays cordoned meanwhile. */
static State retry(Decision *d) {
        const Facts *f = d->f;
        Record *r = &d->next;
        Plan plan;

        if (!have_verdict(d))
                return looking(d);

        Goal goal = goal_for(d->arena, f, r);
        bool disturbs = remedy_disturbs(goal.remedy) && (f->diagnosis->verdict != VERDICT_OK || goal.options.reboot);
        bool changes_host = disturbs || f->diagnosis->remedy == REMEDY_LOAD || f->diagnosis->remedy == REMEDY_REFRESH;

        if (changes_host && r->paused)
                return stay(d,
                            "The retry waits, because repairs are paused on this host (%s). To go on: "
                            "lockstepctl resume",
                            r->pause_reason);
        if (!disturbs) {
                leave_failed(d);
                return STATE_VALIDATING;
        }

        if (r->attempt.node_uid && !(have_node(d) && have_source(d, &f->cluster.slot_source)))
                return looking(d);
        if (!still_has_host(d))
                return queue_anew(d);

        /* A retry installs nothing. */
        goal.options.upgrade = false;
        if (!may_begin(d, goal, &plan))
                return looking(d);

        leave_failed(d);
        return attempt_first_state(d);
}

State step_failed(Decision *d) {
        Record *r = &d->next;

        if (attempt_node(d->f, &r->attempt) && (r->attempt.cordon_seen || slot_held(d->f, &r->attempt)))
                cordon_ensure(d);
        if (r->repair.retry)
                return retry(d);

        /* Only for the verdict's sake: nothing that the driver does ends this state. */
        have_driver(d);
        return stay(d, "%s Fix that and run lockstepctl retry, or give the host back as it is with lockstepctl cancel.",
                    advice_in_failed(d->arena, or_else(r->repair.setback, "")));
}
