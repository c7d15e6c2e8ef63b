#include "core/plan/operands.h"

#define PAUSED "paused-for-driver-upgrade"

int operand_stage(const char *key) {
        static const char *const stages[OPERAND_STAGES] = {
                ("operator-validator device-plugin gpu-feature-discovery dcgm dcgm-exporter dcgm-dra dcgm-exporter-dra "
                 "dra-validator mig-manager nvsm sandbox-validator sandbox-device-plugin vgpu-device-manager client"),
                /* Stopping it restarts containerd, which the others need in order to end. */
                "container-toolkit",
                /* A pod with a claim cannot end without it. */
                "dra-driver",
        };

        for (int stage = 0; stage < OPERAND_STAGES; stage++)
                if (matches(startswith(key, "nvidia.com/gpu.deploy."), stages[stage]))
                        return stage;
        return -1;
}

const char *operand_label(const Pod *pod) {
        if (pod->kind == POD_DAEMON_SET)
                FOREACH(label, pod->node_selector)
                        if (operand_stage(label->key) >= 0)
                                return label->key;
        return NULL;
}

const char *operand_paused_value(Arena *arena, const char *value) {
        if (isempty(value) || streq(value, "false") || endswith(value, PAUSED))
                return NULL;
        return streq(value, "true") ? PAUSED : arena_printf(arena, "%s_" PAUSED, value);
}

const char *operand_unpaused_value(Arena *arena, const char *value) {
        if (streq(value, PAUSED))
                return "true";
        return endswith(value, "_" PAUSED) ? arena_strndup(arena, value, strlen(value) - strlen("_" PAUSED)) : NULL;
}
