#pragma once

/* Evicting the pods that d->plan names. */

#include "core/repair/decision.h"

/* Done once all but the DaemonSets' have ended. */
Progress evict_workloads(Decision *d);
/* Done once the server has accepted each eviction. */
Progress evict_daemon_sets(Decision *d);
