#include "host/proof/nvml.h"
#include "host/proof/library.h"

NVML_CALLS(DEFINE_POINTER)
NVML_OPTIONAL_CALLS(DEFINE_POINTER)

/* Whether the driver has that call, and the GPU answers it. */
#define ANSWERS(name, ...) ((name) && CALL(name, __VA_ARGS__) == NVML_SUCCESS)

static const char *describe(Arena *arena, const char *call, nvmlReturn_t code) {
        return arena_printf(arena, "%s gave error %u (%s)", call, code, nvmlErrorString(code));
}

/* With no room for their list, NVML only says whether there are any. */
static Answer has_processes(nvmlReturn_t code) {
        if (code == NVML_ERROR_INSUFFICIENT_SIZE)
                return ANSWER_YES;
        return code == NVML_SUCCESS ? ANSWER_NO : ANSWER_UNKNOWN;
}

static Answer is_busy(nvmlDevice_t device) {
        unsigned graphics = 0, compute = 0;

        if (!nvmlDeviceGetComputeRunningProcesses_v3 || !nvmlDeviceGetGraphicsRunningProcesses_v3)
                return ANSWER_UNKNOWN;

        if (has_processes(CALL(nvmlDeviceGetGraphicsRunningProcesses_v3, device, &graphics, NULL)) == ANSWER_YES)
                return ANSWER_YES;
        return has_processes(CALL(nvmlDeviceGetComputeRunningProcesses_v3, device, &compute, NULL));
}

static void read_modes(nvmlDevice_t device, GpuHealth *health) {
        nvmlGpuVirtualizationMode_t virtualization;
        nvmlComputeMode_t compute;

        if (ANSWERS(nvmlDeviceGetComputeMode, device, &compute))
                health->prohibited = compute == NVML_COMPUTEMODE_PROHIBITED;
        if (ANSWERS(nvmlDeviceGetVirtualizationMode, device, &virtualization))
                health->vgpu_host = virtualization == NVML_GPU_VIRTUALIZATION_MODE_HOST_VGPU;
}

static void read_fabric(Arena *arena, nvmlDevice_t device, GpuHealth *health) {
        nvmlGpuFabricInfo_v2_t fabric = { .version = nvmlGpuFabricInfo_v2 };

        if (!ANSWERS(nvmlDeviceGetGpuFabricInfoV, device, &fabric))
                return;
        if (fabric.state == NVML_GPU_FABRIC_STATE_NOT_SUPPORTED)
                return;

        health->in_fabric = answer(fabric.state == NVML_GPU_FABRIC_STATE_COMPLETED);
        if (health->in_fabric == ANSWER_YES && fabric.status != NVML_SUCCESS)
                health->fabric_error = arena_strdup(arena, nvmlErrorString(fabric.status));
}

static void read_damage(nvmlDevice_t device, GpuHealth *health) {
        nvmlFieldValue_t field = { .fieldId = NVML_FI_DEV_GET_GPU_RECOVERY_ACTION };
        unsigned correctable, uncorrectable, pending, failed;

        if (ANSWERS(nvmlDeviceGetFieldValues, device, 1, &field) && field.nvmlReturn == NVML_SUCCESS)
                health->recovery_action = field.value.uiVal;
        if (ANSWERS(nvmlDeviceGetRemappedRows, device, &correctable, &uncorrectable, &pending, &failed))
                health->remap_failed = failed;
}

static GpuHealth identify(Arena *arena, nvmlDevice_t device, GpuHealth health) {
        char uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE];

        nvmlReturn_t code = CALL(nvmlDeviceGetUUID, device, uuid, sizeof uuid);
        if (code != NVML_SUCCESS) {
                health.failure = describe(arena, "nvmlDeviceGetUUID", code);
                return health;
        }

        health.uuid = arena_strdup(arena, uuid);
        health.busy = is_busy(device);
        return health;
}

static bool is_in_mig_mode(nvmlDevice_t device) {
        unsigned current, pending;

        return ANSWERS(nvmlDeviceGetMigMode, device, &current, &pending) && current == NVML_DEVICE_MIG_ENABLE;
}

static void add_instances(Arena *arena, nvmlDevice_t device, GpuHealth health, Inventory *inventory) {
        size_t before = inventory->gpus.n;
        unsigned places;

        if (!ANSWERS(nvmlDeviceGetMaxMigDeviceCount, device, &places))
                places = 0;

        for (unsigned i = 0; i < places; i++) {
                nvmlDevice_t instance;

                if (ANSWERS(nvmlDeviceGetMigDeviceHandleByIndex, device, i, &instance))
                        APPEND(arena, inventory->gpus, identify(arena, instance, health));
        }

        if (inventory->gpus.n == before) {
                health.has_no_instance = true;
                APPEND(arena, inventory->gpus, identify(arena, device, health));
        }
}

static void add_gpu(Arena *arena, unsigned index, Inventory *inventory) {
        /* That name stands if it does not give its UUID. */
        GpuHealth health = { .uuid = arena_printf(arena, "GPU %u", index) };
        nvmlDevice_t device;

        nvmlReturn_t code = CALL(nvmlDeviceGetHandleByIndex_v2, index, &device);
        if (code != NVML_SUCCESS) {
                health.failure = describe(arena, "nvmlDeviceGetHandleByIndex_v2", code);
                APPEND(arena, inventory->gpus, health);
                return;
        }

        read_modes(device, &health);
        read_fabric(arena, device, &health);
        read_damage(device, &health);

        if (is_in_mig_mode(device))
                add_instances(arena, device, health, inventory);
        else
                APPEND(arena, inventory->gpus, identify(arena, device, health));
}

static bool awaits_attestation(void) {
        nvmlConfComputeSystemState_t state;
        unsigned ready;

        if (!ANSWERS(nvmlSystemGetConfComputeState, &state) || state.ccFeature != NVML_CC_SYSTEM_FEATURE_ENABLED)
                return false;
        return ANSWERS(nvmlSystemGetConfComputeGpusReadyState, &ready) && !ready;
}

Inventory nvml_take_inventory(Arena *arena) {
        static const Symbol symbols[] = { NVML_CALLS(SYMBOL) NVML_OPTIONAL_CALLS(OPTIONAL_SYMBOL) };
        Inventory inventory = {};
        unsigned count;
        Error error;

        if (library_load("libnvidia-ml.so.1", symbols, ELEMENTSOF(symbols), &error) < 0)
                return (Inventory){ .failure = arena_strdup(arena, error.message) };

        nvmlReturn_t code = CALL(nvmlInit_v2);
        if (code != NVML_SUCCESS)
                return (Inventory){ .failure = describe(arena, "nvmlInit_v2", code) };

        code = CALL(nvmlDeviceGetCount_v2, &count);
        if (code != NVML_SUCCESS)
                return (Inventory){ .failure = describe(arena, "nvmlDeviceGetCount_v2", code) };
        if (count == 0)
                return (Inventory){ .failure = "nvmlDeviceGetCount_v2 found no GPU" };

        for (unsigned i = 0; i < count; i++)
                add_gpu(arena, i, &inventory);

        inventory.awaits_attestation = awaits_attestation();
        return inventory;
}
