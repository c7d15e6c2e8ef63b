#pragma once

/* What keeps a pod that has to go from being evicted. */

#include "core/plan/plan.h"

/* For an entry whose action is POD_EVICT. */
void pod_protect(const Planner *p, PodPlan *entry);
/* Adds a blocker, and gives the entry that action. `why` follows the word "it". With no advice, that of the type is
 * given. */
void pod_hold_up(const Planner *p, PodPlan *entry, PodAction action, BlockerType type, const char *why,
                 const char *advice);
