#pragma once

/* An operation changes the driver, or reboots. It runs in a unit of its own, so that no restart of the daemon can cut
 * it in half, and takes all that it needs from the saved record. */

/* Takes the package lock, runs the guard, carries the operation out and leaves its result. */
int operation_carry_out(const char *id);
