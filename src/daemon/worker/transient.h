#pragma once

/* An action in a transient unit. Its result comes back through a file, since the daemon may have restarted meanwhile.
 * The file's first line is the action's target, which says whose result it is. */

#include "core/runner/actions.h"

/* In the worker: starts the unit, or adopts one that is there already, and waits for its result. */
Reply transient_await(const ActionInfo *info, const Work *work);
/* In the unit. */
int transient_write_result(const ActionUnit *unit, const char *target, const Reply *reply);

static inline const char *transient_name(Arena *arena, const ActionUnit *unit) {
        return arena_printf(arena, "gpu-lockstep-%s.service", unit->name);
}
