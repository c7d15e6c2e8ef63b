#pragma once

#include "base/root.h"
#include "core/facts/usage.h"

/* The state of NVIDIA's services, of slurmd, of the users' services and of the units that match the globs. Needs the
 * users: with no systemd to ask, their units are all that is known. */
void units_scan(const Root *root, Strings globs, Usage *usage);
