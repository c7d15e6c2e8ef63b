#pragma once

/* Which of the pods' ResourceClaims are for GPUs. They are fetched one by one: a cluster can have very many, and they
 * cannot be listed by node. */

#include "kube/watch-cache.h"

typedef struct Claims Claims;

Claims *claims_new(const Reading *reading);
void claims_free(Claims *claims);

/* Fills in the pods' gpu_request where a claim is the reason. Until every claim has been read, the pods are unknown. */
void claims_apply(Claims *claims, Arena *arena, ClusterFacts *facts);
