#pragma once

/* The proof: a small CUDA kernel on each GPU. Whatever touches NVIDIA's libraries runs in a child with a deadline. */

#include "core/diagnose/driver.h"
#include "core/diagnose/proof.h"

/* The child is this program again, with that option and one argument, which main() passes to prove_as_child(). */
#define PROOF_CHILD_OPTION "--proof-child"

/* It blocks. The children get this process's environment, and so the libcuda that a job started here would get. */
Proof prove(Arena *arena, const DriverFacts *driver, bool beside_jobs);

/* Returns only if it does not know that task. */
void prove_as_child(const char *task);
