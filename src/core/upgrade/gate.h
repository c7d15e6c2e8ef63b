#pragma once

/* Upgrades=gate: keeping the gate as the settings want it, and the survey of what waits behind it fresh. */

#include "core/repair/decision.h"

/* The text of the Choice that a survey has to be for. */
const char *gate_choice(const Decision *d);
/* Whether what the driver's facts say of pending packages can be acted on. */
bool gate_is_surveyed(const Decision *d);
bool survey_is_running(const Facts *f);
/* Of the last survey in this state, or NULL. */
const Outcome *gate_survey_outcome(const Facts *f);

/* After each decision that keeps the state. */
void gate_sync(Decision *d);
