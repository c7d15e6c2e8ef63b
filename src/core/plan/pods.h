#pragma once

#include "core/plan/plan.h"

#define BLOCKER_BUDGET "disruption-budget"
#define BLOCKER_ENDED_POD "ended-pod"
/* For plan_blocker(). */
#define JOB_BLOCKERS "running-job marked-pod"

const Pod *pod_of_user(const ClusterFacts *cluster, const User *user);
/* The first user that has to be gone before that task, or NULL. A DaemonSet's pod would come straight back onto a
 * driver that works, so only a reload waits for those. */
const User *user_in_the_way(const Facts *f, OperationType task);
const char *pod_object(Arena *arena, const Pod *pod);

/* Gives each pod on the node an action and a reason, and adds the blockers among them. */
void pods_plan(Arena *arena, const Facts *f, Options options, Plan *plan);
