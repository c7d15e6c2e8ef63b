#pragma once

#include "slurm/client.h"
#include "slurm/parse.h"

/* About the node on this host. A failure is in the facts. */
SlurmFacts slurm_read(const SlurmClient *client, const Slurmd *slurmd, SlurmName name);

int slurm_read_reservations(const SlurmClient *client, Reservations *ret, Error *error);
/* The nodes that have a GPU: of that partition, or with NULL of all. */
int slurm_read_members(const SlurmClient *client, const char *partition, SlurmMembers *ret, Error *error);
