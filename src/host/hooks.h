#pragma once

/* The executables in hooks.d. */

#include "base/error.h"
#include "base/root.h"
#include "core/facts/action.h"
#include "core/facts/usage.h"

Hooks hooks_find(const Root *root, const char *configuration_directory);
/* Runs the phase's hooks in name order, up to the first that does not pass. They get the LOCKSTEP_* variables. */
Status hooks_run(const char *configuration_directory, const char *phase, Strings variables, Error *error);
