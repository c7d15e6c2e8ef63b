#pragma once

/* All that goes into a module's build besides its source: the kernel's headers, the toolchain, and DKMS's settings. */

#include "base/root.h"
#include "core/diagnose/driver.h"

/* Changes whenever one of them does. */
uint64_t build_inputs_stamp(const Root *root, const char *release);
/* The name of a package among the changes that is one of them, or NULL. */
const char *build_input_among(Changes changes);
