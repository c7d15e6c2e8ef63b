#pragma once

#include "kube/cluster.h"

/* Nobody waits for an Event, and one that is lost is not sent again. With no pod, it is about the Node. */
void event_post(Cluster *cluster, const Pod *pod, bool warning, const char *reason, const char *message);
