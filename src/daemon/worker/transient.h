#pragma once

/* Work in a transient unit, and the file through which its result comes back to a daemon that may have restarted. */

#include "daemon/worker/systemd.h"
#include "store/reply.h"

/* In the worker. `name` names the file, and the unit's argument says whose result is in it. With `once`, a result that
 * is there already stands; otherwise the work is done again. Without any result, the status is `fallback`. */
Reply transient_run(Arena *arena, const char *name, const Transient *transient, bool once, Status fallback);
/* In the unit. */
int transient_finish(const char *name, const char *argument, Status status, const char *detail);

/* What the units run. Each leaves its result. */
int transient_run_hooks(const char *phase);
int transient_run_survey(const char *upgrades);
int transient_run_proof(void);
int transient_run_bridge(const char *order);
int transient_run_settings(const char *what);
