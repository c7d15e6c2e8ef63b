#pragma once

/* What going back to a saved set would take on this host, and whether it would give a working driver. */

#include "host/probe.h"
#include "host/upgrade/way-back-helper.h"

/* Whether that kernel would have a module of the saved version. */
bool back_serves_kernel(const Probe *p, const SavedSet *set, const char *release);
/* Why no boot would be left with a module of the saved version, as a clause; or NULL. */
const char *back_kernel_blocker(const Probe *p, const SavedSet *set);
/* The request for "check" and "restore". */
BackRequest back_request(const Probe *p, const SavedSet *set, Packages installed);
