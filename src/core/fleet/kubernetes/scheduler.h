#pragma once

#include "core/repair/scheduler.h"

extern const Scheduler kubernetes_scheduler;
