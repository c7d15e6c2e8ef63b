#pragma once

/* The daemon never blocks. What does runs here, in the daemon re-executed, which prints one Reply. */

#include "store/schemas.h"

#define ORDER_UNIT "gpu-lockstep-reload.service"

/* By ActionType, for those on the host. */
extern const Names work_names;

/* The argument is a unit, an order, or for a look at the users the globs of StopUnits=. */
Reply work(Arena *arena, ActionType type, const char *argument);
