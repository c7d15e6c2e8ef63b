#pragma once

/* A slot is a node's permission to be out of service. docs/architecture.md gives the rules and their reasons. */

#include "core/repair/decision.h"

/* The attempt's slot, if the cluster still lists it. */
const Slot *slot_held(const Facts *f, const Attempt *attempt);

/* Each of these is true when it is done. Otherwise it has asked for what is missing and named the wait. */
/* Whether there is room, and this node's time to claim it has come. */
bool slot_await_turn(Decision *d);
bool slot_acquire(Decision *d, const Slot **ret);
/* From here on the slot outlives its Node, and counts as a failure after its deadline. */
bool slot_pin(Decision *d);
bool slot_release(Decision *d);

/* After every step: shows a failure on our slot, and deletes slots that name this node but are not ours. */
void slots_tend(Decision *d);
