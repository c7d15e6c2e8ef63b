#pragma once

/* The steps of RestoreSettings=. */

#include "core/repair/decision.h"

/* The targets of ACTION_CARRY_SETTINGS. */
#define SETTINGS_READ "read"
#define SETTINGS_READ_WITH_MIG "read-with-mig"
#define SETTINGS_RESTORE "restore"

Progress step_read_settings(Decision *d);
Progress step_restore_settings(Decision *d);
