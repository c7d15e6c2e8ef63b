#pragma once

#include "daemon/view.h"
#include "kube/cluster.h"

/* Tells the journal, systemd's status line and the cluster's Events what has changed between two views, and nothing
 * that has not. The cluster may be NULL. */
void announce(const View *old, const View *now, const char *notice, Cluster *cluster);
