#pragma once

/* The drain and restore hooks, which stand for a scheduler that we do not know. */

#include "core/repair/scheduler.h"

extern const Scheduler drain_hooks_scheduler;
