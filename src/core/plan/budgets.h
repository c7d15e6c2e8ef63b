#pragma once

#include "core/plan/plan.h"

/* Gives the plan's pods their disruption budgets, and adds the blockers among those. */
void plan_budgets(const Planner *p);
