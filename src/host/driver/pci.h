#pragma once

#include "core/facts/usage.h"
#include "host/probe.h"

#define PCI_DEVICES "/sys/bus/pci/devices"

void probe_pci(const Probe *p);
/* Needs the GPUs among the facts. */
void pci_partitions(const Probe *p, Usage *usage);
