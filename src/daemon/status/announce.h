#pragma once

#include "daemon/status/view.h"
#include "kube/cluster.h"

/* Tells the journal, systemd's status line and the cluster's Events what has changed between two views, and nothing
 * that has not. The requests are sentences on what was asked for meanwhile. The cluster may be NULL. */
void announce(const View *old, const View *now, Strings requests, Cluster *cluster);
