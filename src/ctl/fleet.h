#pragma once

/* lockstepctl fleet: fleet.c has the verbs, and fleet-table.c the table. */

#include "ctl/ctl.h"
#include "kube/dialogue.h"

int fleet_read_slots(Arena *arena, Dialogue *dialogue, Objects *ret, Error *error);
int fleet_show(const Invocation *in, Dialogue *dialogue, Error *error);
