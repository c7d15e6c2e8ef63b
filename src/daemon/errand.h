#pragma once

/* Work in a transient unit, and the file through which its result comes back to a daemon that may have restarted. */

#include "daemon/systemd.h"
#include "store/schemas.h"

/* In the worker. `name` names the file, and the unit's argument says whose result is in it. With `once`, a result that
 * is there already stands; otherwise the work is done again. Without any result, the status is `in_doubt`. */
Reply errand_run(Arena *arena, const char *name, const Transient *transient, bool once, Status in_doubt);
/* In the unit. */
int errand_finish(const char *name, const char *argument, Status status, const char *detail);

/* What the units run. Each leaves its result. */
int errand_hooks(const char *phase);
int errand_survey(const char *upgrades);
