#pragma once

/* Whether a module would load, and whether a job would then work. The remedy and the findings both go by these. */

#include "core/diagnose/gpus.h"

/* It has the libraries' version, would load with its siblings, and can run the GPUs. */
bool module_fits(const DriverFacts *driver, const Module *module);
bool sibling_is_needed(const DriverFacts *driver, const Sibling *sibling);

/* Whether something keeps nvidia-uvm from being loaded now. */
bool uvm_blocker(const DriverFacts *driver);
/* It is not loaded, and a job that is not root's could not load it. */
bool uvm_is_unreachable(const DriverFacts *driver);

/* The linker picks another version, although the loaded module's own libraries are there too and so is its file. */
bool libraries_are_stray(const DriverFacts *driver);
bool shadow_breaks_cuda(const DriverFacts *driver);
bool libcuda_is_missing(const DriverFacts *driver);
/* Either of those two. */
bool cuda_is_unreachable(const DriverFacts *driver);

bool imex_differs(const DriverFacts *driver);
/* A program that the fabric needs is missing, or has another version than the driver. */
bool fabric_is_incomplete(const DriverFacts *driver);
