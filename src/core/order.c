#include <inttypes.h>

#include "core/steps.h"

static void want_order(Decision *d, bool is_new) {
        const Attempt *attempt = &d->next.attempt;

        want(d, (Action){ .type = ACTION_RUN_ORDER, .target = attempt->order, .needs_record = is_new });
        if (attempt->order_remedy == REMEDY_REFRESH)
                stay(d, "Making device nodes, CDI specs and whatever else derives from driver %s anew.",
                     attempt->target);
        else
                stay(d, "%s the modules of driver %s.", attempt->order_remedy == REMEDY_LOAD ? "Loading" : "Reloading",
                     attempt->target);
}

void order_place(Decision *d, Remedy remedy) {
        Attempt *attempt = &d->next.attempt;

        attempt->order = arena_printf(d->arena, "%s-%" PRIu64, attempt->id, ++attempt->orders);
        attempt->order_remedy = remedy;
        want_order(d, true);
}

const Outcome *order_await(Decision *d) {
        Attempt *attempt = &d->next.attempt;
        const Outcome *outcome = facts_outcome(d->f, ACTION_RUN_ORDER, attempt->order);

        if (outcome && outcome->status != STATUS_RUNNING) {
                attempt->order = NULL;
                return outcome;
        }

        want_order(d, false);
        return NULL;
}
