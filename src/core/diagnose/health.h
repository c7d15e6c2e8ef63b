#pragma once

/* What NVML says of each GPU before the proof, and which of them are to run the kernel. */

#include "core/diagnose/answer.h"
#include "core/diagnose/proof.h"

/* A GPU, or a MIG instance with the health of its GPU. What NVML does not tell stays zero. */
typedef struct GpuHealth {
        const char *uuid;
        const char *failure; /* NVML cannot reach it */
        Answer busy;
        bool prohibited, vgpu_host;
        bool has_no_instance; /* in MIG mode */

        Answer in_fabric;
        const char *fabric_error;
        uint64_t recovery_action;
        bool remap_failed;
} GpuHealth;

typedef struct Inventory {
        const char *failure; /* then there is no list */
        LIST(GpuHealth) gpus;
        bool awaits_attestation; /* confidential GPUs take no work until then */
} Inventory;

typedef struct Occasion {
        bool beside_jobs; /* a person has allowed that */
        bool cuda_in_use; /* on any GPU; it decides where NVML cannot tell */
        bool shared_fabric;
} Occasion;

/* Those that have passed so far are the ones to run the kernel. */
Proof inventory_judge(Arena *arena, const Inventory *inventory, Occasion occasion);
