#pragma once

#include "host/probe.h"

/* Runs nvidia-smi, if this is the live machine and the module is loaded. Needs all other facts. */
void probe_smi(const Probe *p);

/* Whether "nvidia-smi -q" shows a GPU whose fabric is not up. */
bool smi_fabric_pending(Arena *arena, const char *output);
