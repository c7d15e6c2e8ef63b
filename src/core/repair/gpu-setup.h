#pragma once

/* The steps of RestoreSettings=. */

#include "core/repair/decision.h"

Progress step_read_settings(Decision *d);
Progress step_restore_settings(Decision *d);
