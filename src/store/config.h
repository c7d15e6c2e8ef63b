#pragma once

#include "base/root.h"
#include "core/facts/cluster.h"
#include "store/config-keys.h"

#define CONFIG_FILE_MAX MEBIBYTE

typedef enum LayerKind {
        LAYER_HOST,
        LAYER_NODE, /* a host's file on a node of Kubernetes, whose policy has the fleet's settings */
        LAYER_POLICY,
        LAYER_POOL,
} LayerKind;

/* One configuration file, as it was read. */
typedef struct Layer {
        const char *origin;
        Bytes text;
        const char *error; /* if it could not be read */
        LayerKind kind;
} Layer;

typedef LIST(Layer) Layers;

/* A line that was taken. */
typedef struct Assignment {
        const Key *key;
        const char *value; /* normalized */
        const char *origin;
        size_t line;
} Assignment;

typedef LIST(Assignment) Assignments;

/* The main file, then its drop-ins. */
Layers config_read(const Root *root, const char *directory);
/* The same files, once it is known that the host is a node of Kubernetes. */
Layers config_on_node(Arena *arena, Layers layers);

/* The defaults, then the policy for all nodes and for this node's pool, then the layers. Every good line is taken, so
 * that reporting goes on; the bad ones are among the settings' errors. The cluster may be NULL. */
Settings config_merge(Arena *arena, const ClusterFacts *cluster, Layers layers);
/* The same from the policy's data and the Node's labels. It appends the lines that it took, if there is a list. */
Settings config_trace(Arena *arena, Labels policy, Labels node_labels, Layers layers, Assignments *assignments);
