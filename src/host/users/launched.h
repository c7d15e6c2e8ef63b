#pragma once

/* A job that was started over ssh or by cron lives in that service's cgroup, and is no part of the service. */

#include "base/bus.h"
#include "core/facts/usage.h"

/* Tells an active service's role by the programs that run in it, and marks the users that a stop would not reach. The
 * object is the unit's on the bus. */
int launched_ask_systemd(Arena *arena, sd_bus *bus, const char *object, Unit *unit, Usage *usage);
/* Marks the users whose service launches jobs, or has ended. Needs the units. */
void launched_mark(Usage *usage);
