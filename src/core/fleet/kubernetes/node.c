#include "core/fleet/kubernetes/kubernetes.h"

const Node *attempt_node(const Facts *f, const Attempt *attempt) {
        const Node *node = f->cluster.node;

        if (!node || !streq(node->uid, attempt->fleet.node.uid))
                return NULL;
        return node;
}

Progress await_node(Decision *d) {
        return await_source(d, &d->f->cluster.node_source);
}

void edit_label(Decision *d, const char *key, const char *value) {
        assert(d->f->cluster.node);

        if (!streq(label_get(d->f->cluster.node->labels, key), value))
                APPEND(d->arena, d->patch.labels, { key, value });
}

void edit_annotation(Decision *d, const char *key, const char *value) {
        assert(d->f->cluster.node);

        if (!streq(label_get(d->f->cluster.node->annotations, key), value))
                APPEND(d->arena, d->patch.annotations, { key, value });
}

Progress wait_for_edits(Decision *d, const char *what) {
        return wait_for_action(d, (Action){ .type = ACTION_PATCH_NODE }, what);
}
