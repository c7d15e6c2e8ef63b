#include <inttypes.h>

#include "core/diagnose/findings.h"
#include "core/repair/steps.h"

static void want_order(Decision *d, bool is_new) {
        static const char *const doing[] = {
                [OPERATION_NONE] = "Doing nothing about",
                [OPERATION_REFRESH] = "Regenerating device nodes, CDI specs and the like for",
                [OPERATION_LOAD] = "Loading the modules of",
                [OPERATION_RELOAD] = "Reloading the modules of",
                [OPERATION_REBOOT] = "Rebooting into",
                [OPERATION_INITRAMFS] = "Rebuilding the initramfs with",
                [OPERATION_UPGRADE] = "Installing the packages of",
        };
        const Attempt *attempt = &d->next.attempt;

        want(d, (Action){ .type = ACTION_RUN_OPERATION,
                          .target = attempt->order,
                          .arguments = { (const char **) operation_names.items + attempt->task, 1 },
                          .needs_record = is_new });
        /* An inhibitor can last for many tries, and is said once. */
        if (attempt->task == OPERATION_REBOOT && d->next.memo.put_off)
                stay(d, "Not yet: %s.", d->next.repair.setback);
        else
                stay(d, "%s driver %s.", doing[attempt->task], attempt->target);
}

void order_place(Decision *d, OperationType task) {
        Attempt *attempt = &d->next.attempt;

        /* Not by its number alone: a record that a full disk left behind would give a number twice. */
        attempt->order = arena_printf(d->arena, "%s-%" PRIu64, d->f->fresh_id, ++attempt->orders);
        attempt->task = task;
        want_order(d, true);
}

const Outcome *order_await(Decision *d) {
        Attempt *attempt = &d->next.attempt;
        const Outcome *outcome = facts_outcome(d->f, ACTION_RUN_OPERATION, attempt->order);

        if (outcome && outcome->status != STATUS_RUNNING) {
                attempt->order = NULL;
                return outcome;
        }

        want_order(d, false);
        return NULL;
}

bool initramfs_ensure(Decision *d, const Plan *plan) {
        if (plan->remedy != REMEDY_REBOOT || !initramfs_is_stale(d->f->driver))
                return true;

        d->next.attempt.target = d->f->diagnosis->versions.libraries;
        order_place(d, OPERATION_INITRAMFS);
        return false;
}
