#include "core/cordon.h"
#include "core/slots.h"
#include "core/steps.h"

static State retry(Decision *d) {
        Record *r = &d->next;

        if (!have_verdict(d))
                return looking(d);

        Remedy remedy = cure_for(d->arena, d->f, r).remedy;
        bool disturbs = remedy_disturbs(remedy) && d->f->diagnosis->verdict != VERDICT_OK;
        if (disturbs && r->attempt.node_uid && !(have_node(d) && have_source(d, &d->f->cluster.slot_source)))
                return looking(d);

        attempt_aim(d);
        r->attempt.cordon_seen = false;
        r->repair.retry = false;
        r->repair.setback = NULL;
        r->repair.not_before = 0;

        if (!disturbs)
                return STATE_VALIDATING;

        if (r->attempt.node_uid && !(attempt_node(d->f, &r->attempt) && slot_held(d->f, &r->attempt))) {
                r->attempt.taken_apart = false;
                r->repair.requested = true;
                return back_out(d,
                                "The slot or the Node of the attempt that failed is gone, so the repair queues anew.");
        }
        if (remedy_disturbs(r->attempt.remedy))
                return attempt_first_state(d);

        /* Nothing was cordoned for the attempt that failed, so this one starts from the beginning. */
        r->attempt = (Attempt){};
        r->repair.requested = true;
        return STATE_WAITING;
}

State step_failed(Decision *d) {
        Record *r = &d->next;

        if (r->repair.retry)
                return retry(d);

        /* Only for the verdict's sake: nothing that the driver does ends this state. */
        have_driver(d);
        if (attempt_node(d->f, &r->attempt) && (r->attempt.cordon_seen || slot_held(d->f, &r->attempt)))
                cordon_ensure(d);

        return stay(d,
                    "%s Mend that and run lockstepctl retry, or give the host back as it is with lockstepctl cancel.",
                    r->repair.setback);
}
