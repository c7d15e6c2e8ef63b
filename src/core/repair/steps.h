#pragma once

/* One function for each state. Each returns the next state. */

#include "core/repair/decision.h"

#define ATTEMPTS_MAX 3

/* start.c: nothing is changed yet */
State step_idle(Decision *d);
State step_waiting(Decision *d);
/* Whether nothing holds up the beginning of this cure: no blocker, and no may-start hook. Otherwise it has named the
 * wait. A retry asks this too. */
bool may_begin(Decision *d, Goal goal, Plan *ret);
/* drain.c: getting everybody off the driver */
State step_draining(Decision *d);
State step_quiescing(Decision *d);
/* change.c: changing the driver */
State step_upgrading(Decision *d);
State step_reloading(Decision *d);
State step_rebooting(Decision *d);
/* validate.c: proving it */
State step_validating(Decision *d);
/* restore.c: giving the node back */
State step_restoring(Decision *d);
/* failed.c: keeping it until a person decides */
State step_failed(Decision *d);

/* attempt.c: what the steps up to the change have in common */

/* Sets the attempt's sights on the driver as it is now. */
void attempt_aim(Decision *d);
/* Before disturbing anybody, so that a crash cannot hide it. */
void attempt_count(Decision *d);
/* Follows a driver that was replaced meanwhile. An attempt that has been counted counts for that version too. */
void attempt_retarget(Decision *d, const char *target);
void attempt_reject_target(Decision *d, const char *reason);
/* Where an attempt that disturbs begins, or begins again. */
State attempt_first_state(const Decision *d);
/* Makes the plan, or returns false if it has to be made again on newer facts, which have then been asked for. */
bool attempt_plan(Decision *d, Goal goal, Plan *ret);

/* One part of an attempt. It returns the next state, or has named the wait. */
typedef State (*Part)(Decision *d, const Plan *plan);
/* Checks that the attempt still makes sense, then runs the part, all within DrainTimeout=. */
State attempt_advance(Decision *d, Part part);
State attempt_within_timeout(Decision *d, State next);

/* drain.c. True once nobody is in the way of that task, and the slot is pinned. */
bool clear_driver(Decision *d, const Plan *plan, OperationType task);

/* restore.c. Starts what is listed under this kind, the last stopped first. With `patient`, one that we stopped is
 * tried for as long as the state lasts. Any other that fails may have troubles of its own: it is passed over, and stays
 * on the list. */
bool start_again(Decision *d, UndoKind kind, bool patient);
/* In `idle` and `waiting`, once the driver works: starts what an attempt had to leave stopped. True when all of it has
 * been tried. */
bool start_leftovers(Decision *d);
/* Names what could not be started, and forgets it. */
void close_leftovers(Decision *d);
/* validate.c. False until there are as many MIG instances and their kin as before. */
bool partitions_are_back(Decision *d);

/* order.c */
void order_place(Decision *d, OperationType task);
/* NULL while the order runs. Otherwise the order is over and forgotten. */
const Outcome *order_await(Decision *d);
/* True if the next boot's initramfs needs no rebuilding. Otherwise it is being rebuilt. */
bool initramfs_ensure(Decision *d, const Plan *plan);

static inline OperationType task_for(Remedy remedy) {
        return remedy == REMEDY_LOAD ? OPERATION_LOAD : OPERATION_REFRESH;
}

static inline bool reboot_has_happened(const Decision *d) {
        return d->next.attempt.reboot_asked && !streq(d->next.reboot_boot_id, d->f->boot_id);
}
