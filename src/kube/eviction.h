#pragma once

/* The Eviction API, and what its answers mean. */

#include "core/facts/action.h"
#include "kube/client.h"

typedef LIST(const Pod *) PodRefs;

/* For ACTION_EVICT and ACTION_TRY_EVICTION. It fills in the body. */
Query eviction_query(Arena *arena, const Action *action, Json *body);

/* KubeVirt's webhook refuses an eviction in order to migrate the virtual machine first. */
bool eviction_starts_migration(const Response *response);
/* Gives the status and the detail. */
Outcome eviction_judge_dry_run(Arena *arena, const Response *response);

/* A dry run for each pod, side by side and on an event loop of its own. */
Outcomes eviction_try_all(Arena *arena, const KubeSource *source, PodRefs pods);
