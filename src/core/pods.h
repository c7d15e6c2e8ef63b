#pragma once

#include "core/plan.h"

#define BLOCKER_BUDGET "disruption-budget"
#define BLOCKER_ENDED_POD "ended-pod"

const Pod *pod_of_user(const ClusterFacts *cluster, const User *user);
const char *pod_object(Arena *arena, const Pod *pod);

/* Gives each pod on the node an action and a reason, and adds the blockers among them. */
void pods_plan(Arena *arena, const Facts *f, Options options, Plan *plan);
