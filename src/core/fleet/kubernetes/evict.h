#pragma once

/* Evicting the pods that d->plan names. */

#include "core/repair/decision.h"

/* Done once all but the agents have ended. */
Progress evict_workloads(Decision *d);
/* Done once the server has accepted each eviction. */
Progress evict_agents(Decision *d);
