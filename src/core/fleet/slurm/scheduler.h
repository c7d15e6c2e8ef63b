#pragma once

#include "core/repair/scheduler.h"

/* Slurm as a scheduler. */

extern const Scheduler slurm_scheduler;
