#pragma once

#include "base/json.h"
#include "core/facts/cluster.h"

/* Whether the pod is the GPUs' device plugin or DRA driver. The rest of the pod has been read from the JSON already. */
PluginKind plugin_kind_of(Arena *arena, Json *json, const Pod *pod);
