#pragma once

/* Reading what several kinds of object have in common. */

#include "base/json.h"
#include "core/facts/selector.h"

/* Not all of nvidia.com/: network cards have that prefix too. */
#define GPU_RESOURCES "nvidia.com/gpu* nvidia.com/mig-*"

/* For a key that has dots in it. */
const char *member_text(Json *object, const char *key);
Labels labels_at(Arena *arena, Json *json, const char *path);
Json *condition_of(Arena *arena, Json *json, const char *type);
bool object_is_ready(Arena *arena, Json *json);
/* A count of devices, which the API writes as "8" or as "1k". */
uint64_t quantity_parse(const char *text);
