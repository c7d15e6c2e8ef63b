#pragma once

/* A slot is a node's permission to be out of service. docs/architecture.md gives the rules and their reasons. */

#include "core/repair/coordinator.h"

extern const Coordinator slots_coordinator;

/* The attempt's slot, if the cluster still lists it. */
const Slot *slot_held(const Facts *f, const Attempt *attempt);

/* The time at which a silent host counts as a failure: this one if it is still far off, and otherwise a new one. */
usec_t slot_renew_deadline(Decision *d, usec_t deadline);
