#pragma once

/* Whether the fleet lets this node have the version that waits behind its gate. */

#include "core/plan/plan.h"

/* Whether the pending packages bring another version to a node of a cluster. Only that is a rollout's business. */
bool upgrade_is_rolled_out(const Facts *f);
/* This pool's wave of that version, or NULL. */
const Wave *own_wave(const Facts *f, const char *version);
/* A pool with Canaries=0 waits for none itself, but another pool may wait for it. */
uint64_t canaries_needed(const Settings *settings);
/* The first pool of After= whose canaries have not passed that version, or NULL. */
const char *pool_to_wait_for(const Facts *f, const char *version);

/* For an upgrade that is rolled out. It needs the rollout to be known. */
void plan_canaries(const Planner *p);
/* Whether plan_canaries() is known to block. */
bool canaries_hold_upgrade(const Facts *f);
