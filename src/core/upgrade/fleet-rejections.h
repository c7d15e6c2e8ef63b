#pragma once

/* A rejection reaches the whole fleet. Each node copies the fleet's into its record, so they hold while the cluster
 * cannot be read, and are written again if the rollout is deleted. All of these need a rollout that can be read. */

#include "core/repair/decision.h"

/* Makes the record follow the fleet's rejections and approvals. */
void rejections_follow_fleet(Decision *d);
/* Adds to the rollout those of the record that it lacks. */
void rejections_tell_fleet(Decision *d, Rollout *rollout);

/* The fleet's rejection of that version, unless a person has lifted it everywhere or on this host. */
const FleetRejection *rejection_in_force(const Rollout *rollout, const Record *record, const char *version);
