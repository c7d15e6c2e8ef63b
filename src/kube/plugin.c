#include "kube/plugin.h"
#include "core/plan/operands.h"

#define DEVICE_PLUGIN_NAMES "*nvidia*device-plugin*"
#define DRA_DRIVER_NAMES "*nvidia*dra-driver* *dra-driver*nvidia*"

/* These come from the same charts and images, or from NVIDIA too, and offer no nvidia.com/gpu. */
#define LOOKALIKES "*feature-discovery* *mps-control* *config-manager* *validator* *sandbox* *sriov* *rdma*"

/* Where each kind registers with the kubelet. */
#define DEVICE_PLUGIN_FOLDER "*/device-plugins */device-plugins/"
#define DRA_DRIVER_FOLDER "*/plugins_registry */plugins_registry/"

static bool mounts(Arena *arena, Json *json, const char *folders) {
        JsonList volumes = json_items(arena, json, "spec.volumes");

        FOREACH(volume, volumes)
                if (matches(json_string(*volume, "hostPath.path"), folders))
                        return true;
        return false;
}

/* By its name, or by the image of one of its containers. */
static bool is_called(Arena *arena, Json *json, const char *names) {
        JsonList containers = json_items(arena, json, "spec.containers");

        FOREACH(container, containers) {
                const char *image = json_string(*container, "image");

                if (matches(image, LOOKALIKES) || matches(json_string(*container, "name"), LOOKALIKES))
                        continue;
                if (matches(image, names) || matches(json_string(json, "metadata.name"), names))
                        return true;
        }
        return false;
}

PluginKind plugin_kind_of(Arena *arena, Json *json, const Pod *pod) {
        const char *operand = operand_label(pod);

        if (streq(operand, OPERAND_DEVICE_PLUGIN))
                return PLUGIN_DEVICE;
        if (streq(operand, OPERAND_DRA_DRIVER))
                return PLUGIN_DRA;
        if (matches(pod->name, LOOKALIKES))
                return PLUGIN_NONE;

        if (is_called(arena, json, DRA_DRIVER_NAMES) && mounts(arena, json, DRA_DRIVER_FOLDER))
                return PLUGIN_DRA;

        bool registers = mounts(arena, json, DEVICE_PLUGIN_FOLDER);
        if (is_called(arena, json, DEVICE_PLUGIN_NAMES) && (registers || pod->kind == POD_DAEMON_SET))
                return PLUGIN_DEVICE;

        /* Another maker's, such as HAMi's. */
        if (registers && pod->gpu_request)
                return PLUGIN_DEVICE;
        return PLUGIN_NONE;
}
