#pragma once

/* lockstepctl fleet: fleet.c has the verbs, and fleet-table.c the table. */

#include "ctl/ctl.h"
#include "kube/blocking-client.h"

int fleet_read_slots(Arena *arena, BlockingClient *api, Objects *ret, Error *error);
int fleet_show(const Invocation *in, BlockingClient *api, Error *error);
