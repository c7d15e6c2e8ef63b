#pragma once

#include "daemon/status/view.h"
#include "store/history.h"

/* In Prometheus' text format. Ages are given as the time that they began, so that it changes only when a fact or the
 * heartbeat does. */
const char *metrics_format(Arena *arena, const View *view, const History *history, usec_t heartbeat);
