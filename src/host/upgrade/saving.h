#pragma once

#include "core/upgrade/packages.h"
#include "host/probe.h"

/* In each survey: saves what is installed, unless that is saved already. Returns why there would be no way back from
 * the pending upgrade, as a clause; or NULL. */
const char *way_back_save(const Probe *p, Packages installed, const Pending *pending, Strings rejected);
