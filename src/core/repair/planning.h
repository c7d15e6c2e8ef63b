#pragma once

#include "core/repair/decision.h"

/* Fills in d->plan. It waits if the plan has to be made again on a newer probe of the users. */
Progress planning_make(Decision *d);

/* Before an attempt or a retry: done when the facts for a plan are there, it has no blocker, and the schedulers and
 * the may-start hooks agree. */
Progress planning_await_start(Decision *d);

/* What an attempt does about a blocker that has come up since it began. */
typedef enum Reaction {
        REACTION_BACK_OUT,
        REACTION_WAIT,  /* within DrainTimeout= */
        REACTION_DEFER, /* for as long as it takes */
} Reaction;

/* Whether the blocker matters to an attempt that has begun. */
bool blocker_binds(const Decision *d, const Blocker *blocker);
/* The one in d->plan that matters most, or NULL. */
const Blocker *planning_blocker(const Decision *d);
Reaction planning_reaction(const Decision *d, const Blocker *blocker);
