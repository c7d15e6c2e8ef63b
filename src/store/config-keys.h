#pragma once

/* Every key of the configuration. */

#include "base/text.h"
#include "core/facts/settings.h"

#define LIST_SEPARATORS WHITESPACE ",;"

/* Where a key may be set. */
typedef enum Scope {
        SCOPE_ANYWHERE,
        SCOPE_HOST,          /* only in the host's files */
        SCOPE_POLICY,        /* only in the cluster's policy, for all pools or for one */
        SCOPE_ALL_POOLS,     /* only in the policy's main file */
        SCOPE_FLEET,         /* as SCOPE_POLICY on a node of Kubernetes, and otherwise in the host's files */
        SCOPE_NO_KUBERNETES, /* only in the files of a host that is no such node */
} Scope;

typedef struct Key Key;

typedef struct ValueType {
        /* NULL if parse() reads every way to write the value. */
        const char *(*normalize)(Arena *arena, const char *value);
        /* Returns what was expected instead, or NULL. */
        const char *(*parse)(Arena *arena, const char *value, void *target);
        /* Returns a sentence that follows "Key=value", or NULL. A type need not have it. */
        const char *(*warn)(Arena *arena, const Key *key, const char *value);
} ValueType;

struct Key {
        const char *section, *name;
        const char *fallback; /* the default, as one would write it; NULL for a list, which a further line adds to */
        const ValueType *type;
        size_t offset, size; /* in Settings */
        Scope scope;
};

typedef struct Keys {
        const Key *items;
        size_t n;
} Keys;

extern const Keys config_keys;
