#pragma once

/* A GpuProof as JSON, for the layers that pass it on. lockstepctl prints it too, so its names are public. */

#include "base/codec.h"

extern const Schema gpu_proof_schema;
