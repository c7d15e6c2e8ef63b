#include <inttypes.h>

#include "base/clock.h"
#include "host/proof/library.h"

/* More blocks than any GPU has multiprocessors. */
#define BLOCKS 1024
#define THREADS 64
#define RESULTS ((size_t) BLOCKS * THREADS)

static const char kernel_ptx[] =
#include "kernel.inc"
        ;

CUDA_CALLS(DEFINE_POINTER)

typedef struct Run {
        Arena *arena;
        GpuProof proof;
} Run;

bool cuda_call_precedes_context(const char *call) {
        return matches(call, "cuInit cuDeviceGetCount cuDeviceGet cuDevicePrimaryCtxRetain cuCtxSetCurrent");
}

static int check(Run *run, const char *call, CUresult code) {
        const char *name = NULL;

        if (code == CUDA_SUCCESS)
                return 0;

        cuGetErrorName(code, &name);
        run->proof.detail = arena_printf(run->arena, "%s gave error %u (%s)", call, code, or_else(name, "unknown"));
        run->proof.no_context = cuda_call_precedes_context(call);

        if (code == CUDA_ERROR_SYSTEM_NOT_READY || code == CUDA_ERROR_SYSTEM_DRIVER_MISMATCH)
                run->proof.result = PROOF_NOT_READY;
        else
                run->proof.result = PROOF_ERROR;
        return -EIO;
}

#define CHECKED(run, name, ...) check(run, #name, (library_announce(#name), name(__VA_ARGS__)))

static int enter_context(Run *run, int ordinal) {
        CUcontext context;
        CUdevice device;

        int r = CHECKED(run, cuDeviceGet, &device, ordinal);
        if (r < 0)
                return r;

        r = CHECKED(run, cuDevicePrimaryCtxRetain, &context, device);
        if (r < 0)
                return r;

        return CHECKED(run, cuCtxSetCurrent, context);
}

static int compile(Run *run, CUfunction *ret) {
        CUmodule module;

        int r = CHECKED(run, cuModuleLoadData, &module, kernel_ptx);
        if (r < 0)
                return r;

        return CHECKED(run, cuModuleGetFunction, ret, module, "squares");
}

static int launch(Run *run, CUfunction function, uint32_t seed, uint32_t results[static RESULTS]) {
        CUdeviceptr memory;

        int r = CHECKED(run, cuMemAlloc_v2, &memory, RESULTS * sizeof *results);
        if (r < 0)
                return r;

        void *parameters[] = { &memory, &seed };
        r = CHECKED(run, cuLaunchKernel, function, BLOCKS, 1, 1, THREADS, 1, 1, 0, NULL, parameters, NULL);
        if (r < 0)
                return r;

        r = CHECKED(run, cuCtxSynchronize);
        if (r < 0)
                return r;

        return CHECKED(run, cuMemcpyDtoH_v2, results, memory, RESULTS * sizeof *results);
}

static int compare(Run *run, uint32_t seed, const uint32_t results[static RESULTS]) {
        size_t wrong = 0;

        for (uint32_t i = 0; i < RESULTS; i++)
                if (results[i] != i * i + seed)
                        wrong++;
        if (wrong == 0)
                return 0;

        run->proof.result = PROOF_WRONG;
        run->proof.detail = arena_printf(run->arena, "the kernel got %zu of its %zu results wrong", wrong, RESULTS);
        return -EDOM;
}

/* Nothing is freed, since the process ends next. */
static int try_device(Run *run, int ordinal) {
        static uint32_t results[RESULTS];
        CUfunction function;

        /* So that what an earlier proof left in the GPU's memory does not pass. */
        uint32_t seed = (uint32_t) clock_now(CLOCK_MONOTONIC);

        int r = enter_context(run, ordinal);
        if (r < 0)
                return r;

        r = compile(run, &function);
        if (r < 0)
                return r;

        r = launch(run, function, seed, results);
        if (r < 0)
                return r;

        return compare(run, seed, results);
}

static int load(Run *run, ProofResult on_failure) {
        static const Symbol symbols[] = { CUDA_CALLS(SYMBOL) };
        Error error;

        int r = library_load("libcuda.so.1", symbols, ELEMENTSOF(symbols), &error);
        if (r < 0)
                run->proof = (GpuProof){ .result = on_failure,
                                         .detail = arena_strdup(run->arena, error.message),
                                         .no_context = true };
        return r;
}

GpuProof cuda_start(Arena *arena) {
        Run run = { .arena = arena };

        if (load(&run, PROOF_NOT_READY) >= 0)
                CHECKED(&run, cuInit, 0);
        return run.proof;
}

static bool has_context_elsewhere(Arena *arena, int count) {
        for (int i = 1; i < count; i++)
                if (enter_context(&(Run){ .arena = arena }, i) >= 0)
                        return true;
        return false;
}

GpuProof cuda_run_kernel(Arena *arena) {
        Run run = { .arena = arena };
        int count;

        if (load(&run, PROOF_ERROR) < 0)
                return run.proof;

        if (CHECKED(&run, cuInit, 0) < 0)
                return run.proof;
        if (CHECKED(&run, cuDeviceGetCount, &count) < 0)
                return run.proof;
        if (count == 0)
                return (GpuProof){ .result = PROOF_ERROR,
                                   .detail = "cuDeviceGetCount found no device",
                                   .no_context = true };

        for (int i = 0; i < count; i++) {
                if (try_device(&run, i) >= 0)
                        continue;

                /* If all GPUs are tried in one process, the others may work. */
                if (run.proof.no_context && (i > 0 || has_context_elsewhere(arena, count)))
                        run.proof.no_context = false;
                break;
        }
        return run.proof;
}
