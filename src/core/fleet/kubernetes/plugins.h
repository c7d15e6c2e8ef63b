#pragma once

/* A driver that works is of no use to pods until the device plugin or the DRA driver offers its GPUs again. */

#include "core/repair/decision.h"

/* Notes in the attempt which of the two the node has now. */
void plugins_note(Decision *d);

/* Before and after the uncordon. They need the attempt's Node and its pods, and fail the attempt at their deadline. */
Progress plugins_await_cordoned(Decision *d);
Progress plugins_await_uncordoned(Decision *d);
