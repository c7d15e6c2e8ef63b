#pragma once

#include "host/probe.h"

/* Notes what the supported-gpus.json of that version of the driver says of each GPU. Needs the GPUs. */
void supported_gpus_read(const Probe *p, const char *version);
