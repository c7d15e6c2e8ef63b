#pragma once

/* An attempt is a list of steps and a cursor. steps.c has the table of all steps and runs them; route.c chooses the
 * lists. */

#include "core/repair/decision.h"

/* Runs the attempt's steps for as far as they go in this state. */
Progress steps_run(Decision *d);
/* Moves the cursor past a step that its operation has completed. PROGRESS_DONE if the state stays the same. */
Progress steps_advance(Decision *d);
/* Puts the cursor at the start of these steps. */
Progress steps_begin(Decision *d, Steps steps);
/* Starts the current step's deadline. */
void steps_start_deadline(Decision *d);

/* The state that the step at this index shows as. */
State steps_state_at(Steps steps, size_t index);
/* Whether the step is the current one, or is still to come. */
bool step_is_ahead(const Attempt *attempt, Step step);
bool step_is_current(const Attempt *attempt, Step step);

/* Whether the packages behind the gate are still to be installed. */
static inline bool attempt_will_upgrade(const Attempt *attempt) {
        return step_is_ahead(attempt, STEP_INSTALL) || step_is_ahead(attempt, STEP_INSTALL_LIVE);
}

/* Whether those or the saved ones are. */
static inline bool attempt_will_install(const Attempt *attempt) {
        return attempt_will_upgrade(attempt) || step_is_ahead(attempt, STEP_ROLL_BACK);
}
