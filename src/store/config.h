#pragma once

#include "base/root.h"
#include "core/cluster.h"
#include "core/settings.h"

/* One configuration file, as it was read. */
typedef struct Layer {
        const char *origin;
        Bytes text;
        const char *error; /* if it could not be read */
        bool is_policy;
} Layer;

typedef LIST(Layer) Layers;

/* The main file, then its drop-ins. */
Layers config_read(const Root *root, const char *directory);

/* The defaults, then the policy if there is one, then the layers. Every good line is taken, so that reporting goes on;
 * the first bad one is named in the settings' error. */
Settings config_merge(Arena *arena, const Policy *policy, Layers layers);
