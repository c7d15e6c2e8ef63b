#include "kube/fields.h"
#include "kube/objects.h"
#include "kube/plugin.h"

/* Kubernetes' Job, and those of Kubeflow and Volcano; Argo, Flyte, Tekton, Spark, OpenShift and GitHub's runners. */
#define FINISHING_KINDS "*Job *[Ww]orkflow TaskRun SparkApplication Build EphemeralRunner"

#define CANNOT_START                                                                                     \
        "CrashLoopBackOff RunContainerError CreateContainerError CreateContainerConfigError StartError " \
        "ErrImagePull ErrImageNeverPull ImagePullBackOff InvalidImageName"

#define MARK_OURS "gpu-lockstep.io/do-not-evict"
#define MARK_AUTOSCALER "cluster-autoscaler.kubernetes.io/safe-to-evict"
#define SAFE_VOLUMES MARK_AUTOSCALER "-local-volumes"
#define MARK_KARPENTER "karpenter.sh/do-not-disrupt"

static bool variable_exposes_gpus(Json *variable) {
        if (!streq(json_string(variable, "name"), "NVIDIA_VISIBLE_DEVICES"))
                return false;

        const char *value = json_string(variable, "value");
        return !isempty(value) && !matches(value, "void none");
}

static const char *container_gpu_request(Arena *arena, Json *container) {
        static const char *const lists[] = { "resources.limits", "resources.requests" };

        FOREACH_ELEMENT(list, lists) {
                Labels resources = labels_at(arena, container, *list);

                FOREACH(resource, resources)
                        if (matches(resource->key, GPU_RESOURCES) && quantity_parse(resource->value) > 0)
                                return arena_printf(arena, "asks for %s", resource->key);
        }

        JsonList variables = json_items(arena, container, "env");
        FOREACH(variable, variables)
                if (variable_exposes_gpus(*variable))
                        return "sets NVIDIA_VISIBLE_DEVICES";
        return NULL;
}

static bool init_container_is_sidecar(Json *container) {
        return streq(json_string(container, "restartPolicy"), "Always");
}

static void read_container(Arena *arena, Json *container, const char *kind, Pod *pod) {
        const char *name = or_else(json_string(container, "name"), "?");
        const char *request = container_gpu_request(arena, container);

        if (request && !pod->gpu_request)
                pod->gpu_request = arena_printf(arena, "%s %s %s", kind, name, request);
}

static void read_containers(Arena *arena, Json *json, Pod *pod) {
        JsonList regular = json_items(arena, json, "spec.containers");
        JsonList init = json_items(arena, json, "spec.initContainers");
        JsonList ephemeral = json_items(arena, json, "spec.ephemeralContainers");

        FOREACH(container, regular)
                read_container(arena, *container, "container", pod);
        FOREACH(container, init) {
                const char *kind = init_container_is_sidecar(*container) ? "sidecar" : "init container";

                read_container(arena, *container, kind, pod);
        }
        FOREACH(container, ephemeral)
                read_container(arena, *container, "ephemeral container", pod);
}

static void read_claims(Arena *arena, Json *json, Pod *pod) {
        /* A claim that is made from a template has its name only in the status. */
        static const char *const lists[] = { "spec.resourceClaims", "status.resourceClaimStatuses" };

        FOREACH_ELEMENT(list, lists) {
                JsonList claims = json_items(arena, json, *list);

                FOREACH(claim, claims) {
                        const char *name = json_strdup(arena, *claim, "resourceClaimName");

                        if (name)
                                strings_add(arena, &pod->claims, name);
                }
        }
}

static void read_owner(Arena *arena, Json *json, Pod *pod) {
        Json *annotations = json_at(json, "metadata.annotations");
        JsonList owners = json_items(arena, json, "metadata.ownerReferences");

        FOREACH(owner, owners)
                if (json_true(*owner, "controller")) {
                        pod->kind = streq(json_string(*owner, "kind"), "DaemonSet") ? POD_DAEMON_SET : POD_CONTROLLED;
                        pod->controller_uid = or_else(json_strdup(arena, *owner, "uid"), "");
                        pod->controller_kind = or_else(json_strdup(arena, *owner, "kind"), "");
                }

        if (json_member(annotations, "kubernetes.io/config.mirror")) {
                pod->kind = POD_STATIC;
                pod->cgroup_uid =
                        or_else(arena_strdup(arena, member_text(annotations, "kubernetes.io/config.hash")), pod->uid);
        }
}

/* Karpenter's mark may be a duration, which counts from the pod's start. */
static usec_t karpenter_mark_end(Arena *arena, Json *json, const char *value) {
        usec_t started = timestamp_parse(json_string(json, "status.startTime"));
        usec_t length;

        if (started == 0 || parse_boolean(value) > 0)
                return 0;
        if (timespan_parse(text_lower(arena, text_trim(arena, value)), &length) < 0)
                return 0;
        return started + length;
}

static void read_mark(Arena *arena, Json *json, Pod *pod) {
        Json *annotations = json_at(json, "metadata.annotations");
        const char *karpenter = member_text(annotations, MARK_KARPENTER);

        if (protection_is_set(member_text(annotations, MARK_OURS)))
                pod->mark = MARK_OURS;
        else if (parse_boolean(member_text(annotations, MARK_AUTOSCALER)) == 0)
                pod->mark = MARK_AUTOSCALER;
        else if (protection_is_set(karpenter)) {
                pod->mark = MARK_KARPENTER;
                pod->mark_ends = karpenter_mark_end(arena, json, karpenter);
        }
}

static bool is_empty_dir_on_disk(Json *volume) {
        if (!json_at(volume, "emptyDir"))
                return false;
        return !matches(json_string(volume, "emptyDir.medium"), "Memory HugePages*");
}

static void read_scratch(Arena *arena, Json *json, Pod *pod) {
        Json *annotations = json_at(json, "metadata.annotations");
        Strings safe = text_split(arena, or_else(member_text(annotations, SAFE_VOLUMES), ""), WHITESPACE ",");
        JsonList volumes = json_items(arena, json, "spec.volumes");

        pod->safe_to_evict = parse_boolean(member_text(annotations, MARK_AUTOSCALER)) > 0;
        if (pod->safe_to_evict)
                return;

        FOREACH(volume, volumes) {
                const char *name = json_strdup(arena, *volume, "name");

                if (is_empty_dir_on_disk(*volume) && !strings_contain(safe, name)) {
                        pod->empty_dir = name;
                        return;
                }
        }
}

static void read_lifetime(Json *json, Pod *pod) {
        if (matches(pod->controller_kind, FINISHING_KINDS)) {
                pod->runs_to_completion = true;
                return;
        }

        if (!matches(json_string(json, "spec.restartPolicy"), "Never OnFailure"))
                return;

        /* With no owner, or with another pod for one as Spark's executors have, the policy is all there is to go by. */
        if (pod->kind == POD_CONTROLLED && !streq(pod->controller_kind, "Pod"))
                pod->endless = true;
        else
                pod->runs_to_completion = true;
}

/* A cordon is the taint node.kubernetes.io/unschedulable:NoSchedule, with no value. */
static bool toleration_covers_cordon(Json *toleration) {
        const char *key = json_string(toleration, "key");
        bool any_value = streq(json_string(toleration, "operator"), "Exists");

        if (!streq(or_else(json_string(toleration, "effect"), "NoSchedule"), "NoSchedule"))
                return false;
        if (isempty(key))
                return any_value;
        if (!streq(key, "node.kubernetes.io/unschedulable"))
                return false;
        return isempty(json_string(toleration, "value"));
}

static bool tolerates_cordon(Arena *arena, Json *json) {
        JsonList tolerations = json_items(arena, json, "spec.tolerations");

        FOREACH(toleration, tolerations)
                if (toleration_covers_cordon(*toleration))
                        return true;
        return false;
}

static bool is_sidecar(Arena *arena, Json *json, const char *name) {
        JsonList containers = json_items(arena, json, "spec.initContainers");

        FOREACH(container, containers)
                if (streq(json_string(*container, "name"), name))
                        return init_container_is_sidecar(*container);
        return false;
}

static void read_container_status(Arena *arena, Json *json, Json *status, Pod *pod) {
        bool runs = json_at(status, "state.running");
        bool has_ended = json_at(status, "state.terminated");
        bool has_failed = json_integer(status, "state.terminated.exitCode") != 0;

        if (runs && !is_sidecar(arena, json, json_string(status, "name")))
                pod->working = true;
        if (runs || (has_ended && !has_failed))
                pod->has_begun = true;

        if (matches(json_string(status, "state.waiting.reason"), CANNOT_START))
                pod->failing = true;
        /* Between two back-offs, a crash-looping container shows as just having failed. */
        if (has_failed && !streq(json_string(json, "spec.restartPolicy"), "Never"))
                pod->failing = true;
}

static void read_status(Arena *arena, Json *json, Pod *pod) {
        JsonList statuses = json_items(arena, json, "status.containerStatuses");
        JsonList init = json_items(arena, json, "status.initContainerStatuses");
        const char *phase = or_else(json_string(json, "status.phase"), "Pending");

        pod->pending = streq(phase, "Pending");
        pod->finished = matches(phase, "Succeeded Failed");
        pod->terminating = json_string(json, "metadata.deletionTimestamp");
        pod->grace_ends = timestamp_parse(json_string(json, "metadata.deletionTimestamp"));
        pod->ready = object_is_ready(arena, json);

        FOREACH(status, statuses)
                read_container_status(arena, json, *status, pod);
        FOREACH(status, init)
                read_container_status(arena, json, *status, pod);
}

void *pod_from_json(Arena *arena, Json *json) {
        Pod *pod = NEW(arena, Pod);

        pod->namespace = or_else(json_strdup(arena, json, "metadata.namespace"), "");
        pod->name = or_else(json_strdup(arena, json, "metadata.name"), "");
        pod->uid = json_strdup(arena, json, "metadata.uid");
        pod->cgroup_uid = pod->uid;
        pod->labels = labels_at(arena, json, "metadata.labels");
        pod->node_selector = labels_at(arena, json, "spec.nodeSelector");

        read_owner(arena, json, pod);
        read_containers(arena, json, pod);
        read_claims(arena, json, pod);
        read_mark(arena, json, pod);
        read_scratch(arena, json, pod);
        read_lifetime(json, pod);
        read_status(arena, json, pod);

        pod->tolerates_cordon = tolerates_cordon(arena, json);
        pod->kubevirt = matches(label_get(pod->labels, "kubevirt.io"), "virt-launcher hotplug-disk");
        pod->plugin = plugin_kind_of(arena, json, pod);
        return pod;
}
