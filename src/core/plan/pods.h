#pragma once

#include "core/plan/plan.h"

const Pod *pod_of_user(const ClusterFacts *cluster, const User *user);
/* Whether it would come straight back if it were evicted: a DaemonSet's pod, or the replacement of a pod that tolerates
 * the cordon. */
bool pod_is_agent(Returning returning, const Pod *pod);
bool user_is_agent(const Facts *f, Returning returning, const User *user);
/* For a terminating pod: the time on the wall clock from which it is no longer waited for. */
usec_t pod_overdue_at(const Pod *pod);
/* Whether its eviction has to pass a dry run first. */
bool pod_needs_dry_run(const PodPlan *entry);
/* "NAMESPACE/NAME" */
const char *pod_object(Arena *arena, const Pod *pod);

/* Gives each pod on the node an action and a reason, and adds the blockers among them. */
void plan_pods(const Planner *p);
