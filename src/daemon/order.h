#pragma once

/* An order is a reload, a load or a refresh. It runs in a unit of its own, so that no restart of the daemon can cut it
 * in half, and takes all that it needs from the saved record. */

#include "store/schemas.h"

/* Takes the package lock, runs the guard, carries the order out and leaves its result. */
int order_carry_out(const char *order);

/* -ENOENT if that order has left none. */
int order_result(Arena *arena, const char *order, Reply *ret);
