#pragma once

#include "core/diagnose/proof.h"

/* In the child: runs the kernel on each device that CUDA shows, up to the first failure. The UUID is left out. */
GpuProof cuda_run_kernel(Arena *arena);
/* Only cuInit. A libcuda that cannot be loaded is PROOF_NOT_READY here. */
GpuProof cuda_start(Arena *arena);
/* Whether no program gets a context if that call fails. */
bool cuda_call_precedes_context(const char *call);
