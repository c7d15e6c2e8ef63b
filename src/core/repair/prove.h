#pragma once

/* The steps that run the proof: before a gated install, and in validation. */

#include "core/repair/decision.h"

Progress step_take_baseline(Decision *d);
Progress step_prove(Decision *d);
