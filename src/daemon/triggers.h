#pragma once

/* Whatever hints that the driver may have changed. A hint only leads to a new look; it is never a fact itself. */

#include "base/timer.h"
#include "core/diagnose/driver.h"

typedef struct Triggers Triggers;

/* on_clock is called when the wall clock has been set, which the timers for windows and pauses do not follow. */
Triggers *triggers_new(sd_event *event, void (*on_hint)(void *userdata), void (*on_clock)(void *userdata),
                       void *userdata);
void triggers_free(Triggers *triggers);

/* Before each look, so that nothing falls between the two. Folders may have come into being since the last one. */
void triggers_arm(Triggers *triggers);
/* After it: while a transaction runs, only its end is of interest. */
void triggers_follow(Triggers *triggers, const Transaction *transaction);
