#pragma once

/* Every key of the configuration, and how its value is read. */

#include "core/facts/settings.h"

typedef enum Scope { SCOPE_ANYWHERE, SCOPE_HOST, SCOPE_POLICY, SCOPE_ALL_POOLS } Scope;

typedef struct Key {
        const char *section, *name;
        const char *fallback; /* the default, as one would write it; NULL for a list, which a further line adds to */
        /* Returns what was expected instead, or NULL. */
        const char *(*parse)(Arena *arena, const char *value, void *target);
        size_t offset, size; /* in Settings */
        Scope scope;
} Key;

typedef struct Keys {
        const Key *items;
        size_t n;
} Keys;

extern const Keys config_keys;
