#pragma once

/* A slot is a node's permission to be out of service. docs/architecture.md gives the rules and their reasons. */

#include "core/repair/coordinator.h"

extern const Coordinator slots_coordinator;

/* The attempt's slot, if the cluster still lists it. */
const Slot *slot_held(const Facts *f, const Attempt *attempt);
