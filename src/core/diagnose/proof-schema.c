#include "core/diagnose/proof-schema.h"
#include "core/diagnose/proof.h"

#define SELF GpuProof
const Schema gpu_proof_schema =
        SCHEMA(STRING(uuid), ENUM(result, proof_result_names), STRING(detail), STRINGS(warnings), BOOL(no_context));
#undef SELF
