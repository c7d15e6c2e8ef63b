#pragma once

#include "base/root.h"
#include "core/diagnose/driver.h"
#include "core/facts/usage.h"

/* Scans every process. Libraries of the incoming version do not count: they will fit the new module. */
void users_scan(const Root *root, const DriverFacts *driver, Usage *usage);
