#pragma once

/* An admission webhook may refuse an eviction. A dry run finds that out before the pod's neighbours have gone. */

#include "core/repair/decision.h"

/* Done once each pod that d->plan evicts has passed a recent one. A refusal becomes a blocker of the next plan. */
Progress dry_runs_await(Decision *d);
/* Asks again about the pods that an earlier answer holds up, since no event says that it has changed. */
void dry_runs_sync(Decision *d);
