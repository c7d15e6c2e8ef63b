#include "kube/objects.h"
#include "kube/fields.h"

#define GPU_DRIVERS "gpu.nvidia.com compute-domain.nvidia.com"
#define GPU_CLASSES "gpu.nvidia.com mig.nvidia.com compute-domain-*.nvidia.com"

/* The cluster autoscaler's, and Karpenter's from version 1 and before it. */
#define REMOVAL_TAINTS "ToBeDeletedByClusterAutoscaler karpenter.sh/disrupted karpenter.sh/disruption"

static const char *node_removal(Arena *arena, Json *json) {
        JsonList taints = json_items(arena, json, "spec.taints");

        FOREACH(taint, taints) {
                const char *key = json_string(*taint, "key");

                if (matches(key, REMOVAL_TAINTS))
                        return arena_printf(arena, "the taint %s", key);
        }

        if (json_string(json, "metadata.deletionTimestamp"))
                return "a deletionTimestamp";
        return NULL;
}

void *node_from_json(Arena *arena, Json *json) {
        Json *ours = condition_of(arena, json, CONDITION_TYPE);
        Labels allocatable = labels_at(arena, json, "status.allocatable");
        Node *node = NEW(arena, Node);

        *node = (Node){
                .name = or_else(json_strdup(arena, json, "metadata.name"), ""),
                .uid = json_strdup(arena, json, "metadata.uid"),
                .version = json_strdup(arena, json, "metadata.resourceVersion"),
                .labels = labels_at(arena, json, "metadata.labels"),
                .annotations = labels_at(arena, json, "metadata.annotations"),
                .unschedulable = json_true(json, "spec.unschedulable"),
                .ready = object_is_ready(arena, json),
                .removal = node_removal(arena, json),
                .boot_id = json_strdup(arena, json, "status.nodeInfo.bootID"),
                .condition = { .status = json_strdup(arena, ours, "status"),
                               .reason = json_strdup(arena, ours, "reason"),
                               .message = json_strdup(arena, ours, "message") },
        };

        FOREACH(resource, allocatable)
                if (matches(resource->key, GPU_RESOURCES))
                        node->gpus += quantity_parse(resource->value);
        return node;
}

static Selector selector_at(Arena *arena, Json *json) {
        Labels labels = labels_at(arena, json, "matchLabels");
        JsonList expressions = json_items(arena, json, "matchExpressions");
        Selector selector = {};

        FOREACH(label, labels)
                APPEND(arena, selector, { .key = label->key, .op = OPERATOR_IN, .values = { &label->value, 1 } });

        FOREACH(expression, expressions) {
                int op = value_of(&operator_names, json_string(*expression, "operator"));
                Requirement requirement = { .key = or_else(json_strdup(arena, *expression, "key"), ""), .op = op };
                JsonList values = json_items(arena, *expression, "values");

                FOREACH(value, values)
                        APPEND(arena, requirement.values, or_else(json_strdup(arena, *value, ""), ""));
                /* Leaving out what we do not understand makes the budget cover more pods, not fewer. */
                if (op >= 0)
                        APPEND(arena, selector, requirement);
        }
        return selector;
}

void *budget_from_json(Arena *arena, Json *json) {
        Budget *budget = NEW(arena, Budget);

        *budget = (Budget){
                .namespace = json_strdup(arena, json, "metadata.namespace"),
                .name = or_else(json_strdup(arena, json, "metadata.name"), ""),
                .has_selector = json_at(json, "spec.selector"),
                .selector = selector_at(arena, json_at(json, "spec.selector")),
                .current = json_integer(json, "status.observedGeneration") >= json_integer(json, "metadata.generation"),
                .always_allows_unready = streq(json_string(json, "spec.unhealthyPodEvictionPolicy"), "AlwaysAllow"),
                .allowed = json_integer(json, "status.disruptionsAllowed"),
                .healthy = json_integer(json, "status.currentHealthy"),
                .desired = json_integer(json, "status.desiredHealthy"),
                .expected = json_integer(json, "status.expectedPods"),
        };
        return budget;
}

void *slot_from_json(Arena *arena, Json *json) {
        JsonList owners = json_items(arena, json, "metadata.ownerReferences");
        Slot *slot = NEW(arena, Slot);
        uint64_t seconds = 0;

        parse_number(json_string(json, "data.deadline"), &seconds);
        *slot = (Slot){
                .name = or_else(json_strdup(arena, json, "metadata.name"), ""),
                .uid = json_strdup(arena, json, "metadata.uid"),
                .pool = json_strdup(arena, json, "data.pool"),
                .node = or_else(json_strdup(arena, json, "data.node"), "an unnamed node"),
                .owner_uid = owners.n > 0 ? json_strdup(arena, owners.items[0], "uid") : NULL,
                .deadline = MIN(seconds, USEC_INFINITY / USEC_PER_SEC) * USEC_PER_SEC,
                .failure = json_strdup(arena, json, "data.failure"),
        };
        return slot;
}

void *policy_from_json(Arena *arena, Json *json) {
        Policy *policy = NEW(arena, Policy);

        policy->data = labels_at(arena, json, "data");
        return policy;
}

void *enrolment_from_json(Arena *arena, Json *json) {
        return NEW(arena, Policy);
}

void *rollout_from_json(Arena *arena, Json *json) {
        const char *text = label_get(labels_at(arena, json, "data"), ROLLOUT_KEY);
        Rollout *rollout = NEW(arena, Rollout);

        *rollout = rollout_parse(arena, text, json_strdup(arena, json, "metadata.resourceVersion"));
        return rollout;
}

static const char *request_device_class(Json *request) {
        /* It moved into "exactly" in v1beta2. */
        return or_else(json_string(request, "exactly.deviceClassName"), json_string(request, "deviceClassName"));
}

bool claim_is_for_gpu(Arena *arena, Json *json) {
        JsonList results = json_items(arena, json, "status.allocation.devices.results");
        JsonList requests = json_items(arena, json, "spec.devices.requests");

        FOREACH(result, results)
                if (matches(json_string(*result, "driver"), GPU_DRIVERS))
                        return true;
        FOREACH(request, requests)
                if (matches(request_device_class(*request), GPU_CLASSES))
                        return true;
        return false;
}
