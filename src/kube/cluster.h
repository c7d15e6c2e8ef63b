#pragma once

/* This node's view of its cluster. */

#include "core/facts/action.h"
#include "kube/client.h"

#define SLOT_LABEL "gpu-lockstep.io/slot"
#define SLOT_NODE_LABEL "gpu-lockstep.io/node"
#define SLOTS_PATH "/api/v1/namespaces/" SLOT_NAMESPACE "/configmaps"
#define POLICY_FOLDER "/api/v1/namespaces/" POLICY_NAMESPACE "/configmaps"
/* The manifest's ConfigMap. It counts as an empty policy while there is no other. */
#define ENROLMENT_NAME "gpu-lockstep-enrolled"

typedef struct Cluster Cluster;

typedef struct ClusterAccess {
        KubeSource source;
        const char *node_name; /* NULL for the one that the credential belongs to */
} ClusterAccess;

/* Follows the cluster from now on. on_change must only arm a timer. */
Cluster *cluster_follow(sd_event *event, const ClusterAccess *access, void (*on_change)(void *userdata),
                        void *userdata);
/* Reads everything once, on an event loop of its own. */
Cluster *cluster_read(const ClusterAccess *access);
void cluster_free(Cluster *cluster);
DEFINE_CLEANUP(Cluster *, cluster_free)

bool cluster_is_reached_by(const Cluster *cluster, const ClusterAccess *access);

/* Good until the event loop runs again. */
ClusterFacts cluster_facts(Cluster *cluster, Arena *arena);
/* A sentence for each list whose watches keep failing. */
Strings cluster_watch_errors(const Cluster *cluster, Arena *arena);
/* Pods and budgets are followed only while a repair needs them. */
void cluster_set_repairing(Cluster *cluster, bool repairing);
/* And the rollout only while the node has a part in it. */
void cluster_set_rolling(Cluster *cluster, bool rolling);

/* An idle node follows only the slots that name it, so that a rollout elsewhere does not wake it. */
void cluster_set_idle(Cluster *cluster, bool idle);
/* The value of SLOT_NODE_LABEL: a Node's name can be too long for a label. */
const char *slot_node_tag(Arena *arena, const char *node);

/* For writes.c. What a write may change is unknown from its start, and is read again after its end. */
Client *cluster_client(const Cluster *cluster);
const char *cluster_node_name(const Cluster *cluster);
void cluster_write_begin(Cluster *cluster, ActionType type, bool cordons);
void cluster_write_end(Cluster *cluster, ActionType type, bool cordons);
