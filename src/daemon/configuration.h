#pragma once

/* The settings in force, made again only when one of their sources changes. */

#include "store/config.h"

typedef struct Configuration {
        Settings settings;

        Arena *files_arena, *cluster_arena, *settings_arena;
        Layers layers;
        bool is_node; /* of Kubernetes */
        /* The last that were read: an outage must not bring the defaults back. */
        Labels policy, node_labels;
} Configuration;

void configuration_read_files(Configuration *c);
/* NULL if there is no cluster any more. */
void configuration_follow(Configuration *c, const ClusterFacts *cluster, bool is_node);
void configuration_done(Configuration *c);
