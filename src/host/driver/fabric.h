#pragma once

#include "host/probe.h"

#define FABRIC_MANAGER "/usr/bin/nv-fabricmanager"

/* What the NVLink fabric needs and has, but for the programs' versions. Needs the PCI devices. */
void probe_fabric(const Probe *p);
