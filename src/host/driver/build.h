#pragma once

/* Making a missing module with DKMS or akmods. */

#include "host/probe.h"

Build build_probe(const Probe *p, const char *release, const char *version);
/* Its log is made before it begins and is never removed, so it is tried once for each kernel and version. */
int build_run(const Module *module, const char *version, Error *error);
