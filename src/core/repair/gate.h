#pragma once

/* Upgrades=gate: keeping the gate as the settings want it, and the survey of what waits behind it fresh. */

#include "core/repair/decision.h"

/* Whether what the driver's facts say of pending packages can be acted on. */
bool gate_is_surveyed(const Facts *f);
/* After each decision that keeps the state. */
void gate_tend(Decision *d);
