#pragma once

#include "core/plan/plan.h"

/* The part of a plan that concerns the Node, the fleet's policy and the pods. */
void plan_cluster(const Planner *p);
/* Blocks the plan, unless that source is known. */
void plan_source(const Planner *p, const Source *source);
