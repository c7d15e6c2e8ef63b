#pragma once

/* The steps that give the host back. They are the same after a success, a back-out and a cancel: each undoes only what
 * the undo list has. None of them changes the driver. */

#include "core/repair/decision.h"

Progress step_start_workloads(Decision *d);
Progress step_reopen(Decision *d);
Progress step_release_slot(Decision *d);
Progress step_lift_fence(Decision *d);
/* Reports the attempt's result. After a back-out the state becomes `waiting`, and otherwise `idle`. */
Progress step_finish(Decision *d);
