#include "kube/events.h"

void event_post(Cluster *cluster, const Pod *pod, bool warning, const char *reason, const char *message) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        _cleanup_json_ Json *event = must(json_object_new_object());
        const char *node = cluster_node_name(cluster), *namespace = pod ? pod->namespace : "default";
        const char *now = timestamp_format_iso(arena, clock_now(CLOCK_REALTIME));
        Json *object = json_make(event, "involvedObject");

        if (!node)
                return;

        json_set_string(json_make(event, "metadata"), "generateName", "gpu-lockstep-");
        json_set_string(object, "apiVersion", "v1");
        json_set_string(object, "kind", pod ? "Pod" : "Node");
        json_set_string(object, "namespace", pod ? namespace : NULL);
        json_set_string(object, "name", pod ? pod->name : node);
        /* The kubelet gives a Node's name as its UID, and "kubectl describe" looks for that. */
        json_set_string(object, "uid", pod ? pod->uid : node);

        json_set_string(event, "type", warning ? "Warning" : "Normal");
        json_set_string(event, "reason", reason);
        json_set_string(event, "message", text_printable(arena, message));
        json_set_string(event, "firstTimestamp", now);
        json_set_string(event, "lastTimestamp", now);
        json_set(event, "count", must(json_object_new_int(1)));
        json_set_string(json_make(event, "source"), "component", "gpu-lockstep");
        json_set_string(json_make(event, "source"), "host", node);

        client_call(cluster_client(cluster),
                    &(Query){ .method = "POST",
                              .path = arena_printf(arena, "/api/v1/namespaces/%s/events", url_escape(arena, namespace)),
                              .body = event });
}
