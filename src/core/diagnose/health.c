#include "core/diagnose/health.h"

static const char *describe_recovery(uint64_t action) {
        /* By nvmlDeviceGpuRecoveryAction_t. */
        static const char *const actions[] = {
                [1] = "the driver asks for its reset",
                [2] = "the driver asks for a reboot",
                [3] = "the driver asks that its peer-to-peer traffic be drained",
                [4] = "the driver asks that it be drained and reset",
        };

        assert(action > 0);

        return action < ELEMENTSOF(actions) ? actions[action] : "the driver asks for its recovery; see nvidia-smi -q";
}

static Strings list_warnings(Arena *arena, const GpuHealth *health, Occasion occasion) {
        Strings warnings = {};

        if (health->in_fabric == ANSWER_NO && !occasion.shared_fabric)
                APPEND(arena, warnings, "it has not joined the NVLink fabric");
        if (health->fabric_error)
                APPEND(arena, warnings, arena_printf(arena, "its NVLink fabric reports: %s", health->fabric_error));
        if (health->recovery_action > 0)
                APPEND(arena, warnings, describe_recovery(health->recovery_action));
        if (health->remap_failed)
                APPEND(arena, warnings, "it has failed to remap a bad row of its memory");
        return warnings;
}

/* Why no job could run on it either, or NULL. */
static const char *find_exemption(const GpuHealth *health, Occasion occasion) {
        if (health->vgpu_host)
                return "it serves vGPUs";
        if (health->prohibited)
                return "its compute mode is prohibited";
        if (health->has_no_instance)
                return "it is in MIG mode and has no instance";
        if (occasion.shared_fabric && health->in_fabric != ANSWER_YES)
                return "the fabric is shared, and its partition is not known to be active";
        return NULL;
}

static GpuProof judge(const GpuHealth *health, const Inventory *inventory, Occasion occasion) {
        if (health->failure)
                return (GpuProof){ .result = PROOF_ERROR, .detail = health->failure };

        const char *exemption = find_exemption(health, occasion);
        if (exemption)
                return (GpuProof){ .result = PROOF_SKIPPED, .detail = exemption };

        if (!occasion.beside_jobs && health->busy == ANSWER_YES)
                return (GpuProof){ .result = PROOF_BUSY, .detail = "it is in use" };
        if (!occasion.beside_jobs && health->busy == ANSWER_UNKNOWN && occasion.cuda_in_use)
                return (GpuProof){ .result = PROOF_BUSY, .detail = "CUDA is in use, and NVML does not say where" };

        if (inventory->awaits_attestation)
                return (GpuProof){ .result = PROOF_NOT_READY,
                                   .detail = "its confidential-computing ready state has not been set" };
        return (GpuProof){ .result = PROOF_PASSED };
}

Proof inventory_judge(Arena *arena, const Inventory *inventory, Occasion occasion) {
        Proof proof = {};

        /* CUDA may work all the same, and its own error says more. */
        if (inventory->failure) {
                GpuProof all = judge(&(GpuHealth){}, inventory, occasion);

                all.uuid = PROOF_OF_ALL;
                APPEND(arena, all.warnings, arena_printf(arena, "NVML cannot list them: %s", inventory->failure));
                APPEND(arena, proof, all);
                return proof;
        }

        FOREACH(health, inventory->gpus) {
                GpuProof gpu = judge(health, inventory, occasion);

                gpu.uuid = health->uuid;
                gpu.warnings = list_warnings(arena, health, occasion);
                APPEND(arena, proof, gpu);
        }
        return proof;
}
