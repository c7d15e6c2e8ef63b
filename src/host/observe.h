#pragma once

/* The two looks at a host. They block, change nothing and never fail: what cannot be read is among the facts. */

#include "base/root.h"
#include "core/driver.h"
#include "core/usage.h"

DriverFacts observe_driver(const Root *root);
/* The same without nvidia-smi, which opens the device. */
DriverFacts observe_driver_files(const Root *root);

Usage observe_usage(const Root *root, Strings stop_units);
