#include "daemon/configuration.h"
#include "base/paths.h"

static void merge(Configuration *c) {
        arena_replace(&c->settings_arena, arena_new());

        Layers layers = c->is_node ? config_on_node(c->settings_arena, c->layers) : c->layers;
        c->settings = config_trace(c->settings_arena, c->policy, c->node_labels, layers, NULL);
}

void configuration_read_files(Configuration *c) {
        arena_replace(&c->files_arena, arena_new());
        c->layers = config_read(&(Root){ .arena = c->files_arena }, configuration_directory());
        merge(c);
}

static bool labels_equal(Labels a, Labels b) {
        for (size_t i = 0; i < a.n && a.n == b.n; i++)
                if (!streq(a.items[i].key, b.items[i].key) || !streq(a.items[i].value, b.items[i].value))
                        return false;
        return a.n == b.n;
}

static Labels labels_copy(Arena *arena, Labels labels) {
        Labels copy = {};

        FOREACH(label, labels)
                APPEND(arena, copy, { arena_strdup(arena, label->key), arena_strdup(arena, label->value) });
        return copy;
}

void configuration_follow(Configuration *c, const ClusterFacts *cluster, bool is_node) {
        Labels policy = cluster ? c->policy : (Labels){}, node_labels = c->node_labels;

        if (cluster && cluster->policy_source.known)
                policy = cluster->policy ? cluster->policy->data : (Labels){};
        if (cluster && cluster->node)
                node_labels = cluster->node->labels;
        if (labels_equal(policy, c->policy) && labels_equal(node_labels, c->node_labels) && is_node == c->is_node)
                return;

        c->is_node = is_node;

        Arena *arena = arena_new();
        c->policy = labels_copy(arena, policy);
        c->node_labels = labels_copy(arena, node_labels);
        arena_replace(&c->cluster_arena, arena);
        merge(c);
}

void configuration_done(Configuration *c) {
        arena_free(c->files_arena);
        arena_free(c->cluster_arena);
        arena_free(c->settings_arena);
}
