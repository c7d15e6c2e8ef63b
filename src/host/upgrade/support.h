#pragma once

#include "host/probe.h"

/* Why that version of the driver could not run this host's GPUs, or NULL. It goes by the list of GPUs in `unpacked`,
 * and by the module's file if there is one. What is not known is no blocker. */
const char *support_blocker(const Probe *p, const Root *unpacked, const char *version, const char *module_path);
