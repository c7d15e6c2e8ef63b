#pragma once

/* The policy, as an administrator's commands use it. An enrolled cluster may have none, which means the defaults.
 * Both functions give -ENOENT if the cluster is not enrolled. */

#include "core/facts/cluster.h"
#include "kube/blocking-client.h"

int policy_get(BlockingClient *api, Arena *arena, const Policy **ret, Error *error);
/* Sets one key, or removes it if the value is NULL. It creates the policy if need be. */
int policy_set(BlockingClient *api, const char *key, const char *value, Error *error);
