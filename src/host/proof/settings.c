#include "host/proof/settings.h"
#include "host/proof/library.h"

NVML_CALLS(DEFINE_POINTER)
NVML_SETTING_CALLS(DEFINE_POINTER)

/* A driver may lack any of these calls. */
#define TRY(name, ...) ((name) ? CALL(name, __VA_ARGS__) : NVML_ERROR_FUNCTION_NOT_FOUND)

/* These return false if the GPU has the default, or does not have that setting. */

static bool read_persistence(nvmlDevice_t device, GpuSetting *setting) {
        nvmlEnableState_t mode;

        if (TRY(nvmlDeviceGetPersistenceMode, device, &mode) != NVML_SUCCESS)
                return false;

        setting->value = mode;
        return mode == NVML_FEATURE_ENABLED;
}

static bool read_compute_mode(nvmlDevice_t device, GpuSetting *setting) {
        nvmlComputeMode_t mode;

        if (TRY(nvmlDeviceGetComputeMode, device, &mode) != NVML_SUCCESS)
                return false;

        setting->value = mode;
        return mode != NVML_COMPUTEMODE_DEFAULT;
}

static bool read_power_limit(nvmlDevice_t device, GpuSetting *setting) {
        unsigned limit, usual;

        if (TRY(nvmlDeviceGetPowerManagementLimit, device, &limit) != NVML_SUCCESS)
                return false;

        setting->value = limit;
        return TRY(nvmlDeviceGetPowerManagementDefaultLimit, device, &usual) != NVML_SUCCESS || limit != usual;
}

static bool is_default_clock(nvmlDevice_t device, nvmlClockType_t type, unsigned clock) {
        unsigned usual;

        return TRY(nvmlDeviceGetDefaultApplicationsClock, device, type, &usual) == NVML_SUCCESS && clock == usual;
}

static bool read_clocks(nvmlDevice_t device, GpuSetting *setting) {
        unsigned graphics, memory;

        if (TRY(nvmlDeviceGetApplicationsClock, device, NVML_CLOCK_GRAPHICS, &graphics) != NVML_SUCCESS)
                return false;
        if (TRY(nvmlDeviceGetApplicationsClock, device, NVML_CLOCK_MEM, &memory) != NVML_SUCCESS)
                return false;

        setting->value = graphics;
        setting->memory_clock = memory;
        return !is_default_clock(device, NVML_CLOCK_GRAPHICS, graphics) ||
               !is_default_clock(device, NVML_CLOCK_MEM, memory);
}

static bool (*const readers[])(nvmlDevice_t device, GpuSetting *setting) = {
        [GPU_PERSISTENCE_MODE] = read_persistence,
        [GPU_COMPUTE_MODE] = read_compute_mode,
        [GPU_POWER_LIMIT] = read_power_limit,
        [GPU_APPLICATION_CLOCKS] = read_clocks,
};

static const char *describe(Arena *arena, nvmlReturn_t code) {
        return arena_printf(arena, "NVML gave error %u (%s)", code, nvmlErrorString(code));
}

/* Returns why it cannot be used, or NULL. */
static const char *open_nvml(Arena *arena) {
        static const Symbol symbols[] = { NVML_CALLS(SYMBOL) NVML_SETTING_CALLS(OPTIONAL_SYMBOL) };
        Error error;

        if (library_load("libnvidia-ml.so.1", symbols, ELEMENTSOF(symbols), &error) < 0)
                return arena_strdup(arena, error.message);

        nvmlReturn_t code = CALL(nvmlInit_v2);
        return code == NVML_SUCCESS ? NULL : describe(arena, code);
}

static void read_gpu(Arena *arena, unsigned index, GpuSetup *setup) {
        char uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
        nvmlDevice_t device;

        /* A GPU that is lost has no settings left. */
        if (CALL(nvmlDeviceGetHandleByIndex_v2, index, &device) != NVML_SUCCESS)
                return;
        if (CALL(nvmlDeviceGetUUID, device, uuid, sizeof uuid) != NVML_SUCCESS)
                return;

        for (GpuSettingType type = 0; type < ELEMENTSOF(readers); type++) {
                GpuSetting setting = { .uuid = arena_strdup(arena, uuid), .type = type };

                if (readers[type](device, &setting))
                        APPEND(arena, setup->settings, setting);
        }
}

GpuSetup nvml_read_settings(Arena *arena) {
        GpuSetup setup = { .failure = open_nvml(arena) };
        unsigned count;

        if (setup.failure)
                return setup;

        nvmlReturn_t code = CALL(nvmlDeviceGetCount_v2, &count);
        if (code != NVML_SUCCESS)
                return (GpuSetup){ .failure = describe(arena, code) };

        for (unsigned i = 0; i < count; i++)
                read_gpu(arena, i, &setup);
        return setup;
}

static nvmlReturn_t write_setting(const GpuSetting *setting) {
        unsigned value = (unsigned) setting->value;
        GpuSetting now = {};
        nvmlDevice_t device;

        nvmlReturn_t code = TRY(nvmlDeviceGetHandleByUUID, or_else(setting->uuid, ""), &device);
        if (code != NVML_SUCCESS)
                return code;

        /* A service or a hook of the administrator's may have set it already. */
        readers[setting->type](device, &now);
        if (now.value == setting->value && now.memory_clock == setting->memory_clock)
                return NVML_SUCCESS;

        switch (setting->type) {
        case GPU_PERSISTENCE_MODE:
                return TRY(nvmlDeviceSetPersistenceMode, device, value);
        case GPU_COMPUTE_MODE:
                return TRY(nvmlDeviceSetComputeMode, device, value);
        case GPU_POWER_LIMIT:
                return TRY(nvmlDeviceSetPowerManagementLimit, device, value);
        default:
                return TRY(nvmlDeviceSetApplicationsClocks, device, (unsigned) setting->memory_clock, value);
        }
}

GpuSetup nvml_write_settings(Arena *arena, const GpuSetup *setup) {
        GpuSetup unset = { .failure = open_nvml(arena) };

        if (unset.failure)
                return unset;

        FOREACH(setting, setup->settings) {
                GpuSetting result = *setting;

                nvmlReturn_t code = write_setting(setting);
                if (code == NVML_SUCCESS)
                        continue;

                result.failure = describe(arena, code);
                APPEND(arena, unset.settings, result);
        }
        return unset;
}
