#pragma once

#include "core/runner/actions.h"

/* Without this argument, a probe of the driver may answer STATUS_DEFERRED: there is a mismatch, and the rest will take
 * a while. */
#define PROBE_IN_FULL "in-full"

extern const ActionInfo action_table[_ACTION_TYPE_MAX];

/* The row of its type, specialized for that very action. */
ActionInfo action_info(const Work *work);
