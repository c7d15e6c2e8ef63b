#pragma once

#include "core/plan/plan.h"

/* The part of a plan that concerns units, containers, processes and modules. */
void plan_host(const Planner *p);

/* Whether the GPU Operator's MIG manager would make the instances again. */
bool mig_is_managed(const Facts *f);
/* Whether it falls to nvidia-mig-parted to bring the MIG layout back. */
bool mig_parted_restores(const Facts *f);
