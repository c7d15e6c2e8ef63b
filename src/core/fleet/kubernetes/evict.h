#pragma once

#include "core/repair/decision.h"

/* Done once all but the agents have ended. */
Progress evict_workloads(Decision *d);
/* Done once the server has accepted each eviction. */
Progress evict_agents(Decision *d);

/* Done once each pod that d->plan evicts has passed a recent one. A refusal becomes a blocker of the next plan. */
Progress dry_runs_await(Decision *d);
/* Asks again about the pods that an earlier answer holds up, since no event says that it has changed. */
void dry_runs_reconcile(Decision *d);
