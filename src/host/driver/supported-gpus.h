#pragma once

#include "host/probe.h"

/* What the installed driver's supported-gpus.json says of each GPU. Needs the GPUs and the libraries. */
void probe_supported_gpus(const Probe *p);
/* The same, from the list of that version among the probe's files. */
void supported_gpus_read(const Probe *p, const char *version);
