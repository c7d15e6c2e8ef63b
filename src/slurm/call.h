#pragma once

#include "slurm/client.h"

/* Changing something in Slurm. *ret_detail is what SlurmVerb says, or NULL. */
int slurm_call(const SlurmClient *client, const SlurmCall *call, const char **ret_detail, Error *error);
