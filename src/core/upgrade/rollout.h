#pragma once

/* The coordinator that carries a rollout: it decides which version a node may have, and the slots decide when. */

#include "core/repair/coordinator.h"

extern const Coordinator rollout_coordinator;

/* Whether the node has any business with the rollout, so that it has to be read. */
bool rollout_is_needed(const Settings *settings, const Record *record);
