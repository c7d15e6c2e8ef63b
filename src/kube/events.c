#include "kube/events.h"

static void set_involved_pod(Json *object, const Pod *pod) {
        json_set_string(object, "apiVersion", "v1");
        json_set_string(object, "kind", "Pod");
        json_set_string(object, "namespace", pod->namespace);
        json_set_string(object, "name", pod->name);
        json_set_string(object, "uid", pod->uid);
}

static void set_involved_node(Json *object, const char *node) {
        json_set_string(object, "apiVersion", "v1");
        json_set_string(object, "kind", "Node");
        json_set_string(object, "namespace", NULL);
        json_set_string(object, "name", node);
        /* The kubelet gives a Node's name as its UID, and "kubectl describe" searches for that. */
        json_set_string(object, "uid", node);
}

/* With no pod, it is about the Node. */
static void post(Cluster *cluster, const Pod *pod, bool warning, const char *reason, const char *message,
                 Labels annotations) {
        const char *node = cluster_node_name(cluster);
        if (!node)
                return;

        _cleanup_(arena_freep) Arena *arena = arena_new();
        _cleanup_json_ Json *event = must(json_object_new_object());
        const char *now = timestamp_format_iso(arena, clock_now(CLOCK_REALTIME));
        Json *object = json_make(event, "involvedObject");

        if (pod)
                set_involved_pod(object, pod);
        else
                set_involved_node(object, node);

        json_set_string(json_make(event, "metadata"), "generateName", "gpu-lockstep-");
        FOREACH(annotation, annotations)
                json_set_string(json_make(event, "metadata.annotations"), annotation->key, annotation->value);

        json_set_string(event, "type", warning ? "Warning" : "Normal");
        json_set_string(event, "reason", reason);
        json_set_string(event, "message", text_printable(arena, message));
        json_set_string(event, "firstTimestamp", now);
        json_set_string(event, "lastTimestamp", now);
        json_set_number(event, "count", 1);
        json_set_string(json_make(event, "source"), "component", "gpu-lockstep");
        json_set_string(json_make(event, "source"), "host", node);

        const char *namespace = pod ? pod->namespace : "default";
        const char *path = arena_printf(arena, "/api/v1/namespaces/%s/events", url_escape(arena, namespace));
        client_call(cluster_client(cluster), &(Query){ .method = "POST", .path = path, .body = event });
}

void event_post(Cluster *cluster, const Pod *pod, bool warning, const char *reason, const char *message) {
        post(cluster, pod, warning, reason, message, (Labels){});
}

void event_post_on_node(Cluster *cluster, bool warning, const char *reason, const char *message, Labels annotations) {
        post(cluster, NULL, warning, reason, message, annotations);
}
