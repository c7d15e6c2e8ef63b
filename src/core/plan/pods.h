#pragma once

#include "core/plan/plan.h"

const Pod *pod_of_user(const ClusterFacts *cluster, const User *user);
/* Whether it is in a DaemonSet's pod. */
bool user_is_agent(const Facts *f, const User *user);
/* "NAMESPACE/NAME" */
const char *pod_object(Arena *arena, const Pod *pod);

/* Gives each pod on the node an action and a reason, and adds the blockers among them. */
void plan_pods(const Planner *p);
