#pragma once

/* What the service itself cannot do just now. Each code has an entry in gpu-lockstepd(8). */

#include "core/repair/decision.h"
#include "daemon/status/exports.h"
#include "daemon/storage.h"
#include "kube/cluster.h"

/* The cluster may be NULL. */
Warnings warnings_gather(const Decision *d, const Storage *storage, const Exports *exports, const Cluster *cluster);
