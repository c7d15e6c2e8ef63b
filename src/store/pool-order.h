#pragma once

#include "store/config.h"

/* The settings of one pool, by the policy alone. */
Settings policy_pool_settings(Arena *arena, Labels policy, const char *pool);

/* A sentence that names pools whose After= makes them wait for each other, or NULL. */
const char *policy_find_cycle(Arena *arena, Labels policy);
