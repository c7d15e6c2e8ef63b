#pragma once

/* What we use of cuda.h and nvml.h, so that building needs neither. The names are NVIDIA's, and the driver tier
 * compares every size, offset and value with the real headers. */

#include <stddef.h>

typedef enum CUresult {
        CUDA_SUCCESS = 0,
        CUDA_ERROR_SYSTEM_NOT_READY = 802,
        CUDA_ERROR_SYSTEM_DRIVER_MISMATCH = 803,
} CUresult;

typedef int CUdevice;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct CUstream_st *CUstream;

typedef enum nvmlReturn_t {
        NVML_SUCCESS = 0,
        NVML_ERROR_INSUFFICIENT_SIZE = 7,
        NVML_ERROR_FUNCTION_NOT_FOUND = 13,
} nvmlReturn_t;
typedef enum nvmlComputeMode_t { NVML_COMPUTEMODE_DEFAULT = 0, NVML_COMPUTEMODE_PROHIBITED = 2 } nvmlComputeMode_t;
typedef enum nvmlEnableState_t { NVML_FEATURE_ENABLED = 1 } nvmlEnableState_t;
typedef enum nvmlClockType_t { NVML_CLOCK_GRAPHICS = 0, NVML_CLOCK_MEM = 2 } nvmlClockType_t;
typedef enum nvmlGpuVirtualizationMode_t { NVML_GPU_VIRTUALIZATION_MODE_HOST_VGPU = 3 } nvmlGpuVirtualizationMode_t;

typedef struct nvmlDevice_st *nvmlDevice_t;
typedef struct nvmlProcessInfo_st nvmlProcessInfo_t;

#define NVML_DEVICE_UUID_V2_BUFFER_SIZE 96
#define NVML_DEVICE_MIG_ENABLE 1
#define NVML_FI_DEV_GET_GPU_RECOVERY_ACTION 230
#define NVML_CC_SYSTEM_FEATURE_ENABLED 1
#define NVML_GPU_FABRIC_STATE_NOT_SUPPORTED 0
#define NVML_GPU_FABRIC_STATE_COMPLETED 3

typedef struct nvmlFieldValue_t {
        unsigned fieldId, scopeId;
        long long timestamp, latencyUsec;
        unsigned valueType;
        nvmlReturn_t nvmlReturn;
        union {
                unsigned uiVal;
                unsigned long long ullVal;
        } value;
} nvmlFieldValue_t;

typedef struct nvmlGpuFabricInfo_v2_t {
        unsigned version;
        unsigned char clusterUuid[16];
        nvmlReturn_t status;
        unsigned cliqueId;
        unsigned char state;
        unsigned healthMask;
} nvmlGpuFabricInfo_v2_t;

#define nvmlGpuFabricInfo_v2 ((unsigned) sizeof(nvmlGpuFabricInfo_v2_t) | 2U << 24)

typedef struct nvmlConfComputeSystemState_t {
        unsigned environment, ccFeature, devToolsMode;
} nvmlConfComputeSystemState_t;
