#pragma once

#include "core/repair/outside.h"

/* The attempt's slot, if the cluster still lists it. */
const Slot *slot_held(const Facts *f, const Attempt *attempt);
