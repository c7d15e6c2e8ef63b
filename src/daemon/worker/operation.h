#pragma once

#include "core/runner/actions.h"

/* Takes the package lock, runs the guard, and carries out the operation whose ID is the target. */
Reply operation_run(const Work *work);
