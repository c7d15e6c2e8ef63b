#pragma once

/* An operation changes the driver, or reboots. It runs in a unit of its own, so that no restart of the daemon can cut
 * it in half, and takes all that it needs from the saved record. */

#include "core/runner/actions.h"

/* Takes the package lock, runs the guard, and carries out the operation whose ID is the target. */
Reply operation_run(const Work *work);
