#pragma once

#include "daemon/status/view.h"
#include "kube/cluster.h"

/* These tell what has changed between two views, and nothing that has not. The requests are sentences on what was asked
 * for meanwhile. */
void announce_in_journal(const View *old, const View *now, Strings requests);
/* In systemd's status line and as the cluster's Events, from public views. The cluster may be NULL. */
void announce_in_public(const View *old, const View *now, Strings requests, Cluster *cluster);
