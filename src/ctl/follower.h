#pragma once

/* Follows an attempt until it ends, and shows its progress. This is --wait. */

#include "base/bus.h"
#include "ctl/ctl.h"

typedef struct Follower {
        const Invocation *in;
        const char *id;               /* of the repair */
        usec_t requested;             /* a result from before this time belongs to an earlier attempt */
        const char *result, *message; /* NULL until the attempt has ended */

        /* What has been printed already. */
        const char *shown_state, *shown_reason;
        Strings shown_blockers;
} Follower;

/* Both log their errors. Subscribe before sending the request, so that no signal is missed. */
int follower_subscribe(Follower *follower, sd_bus *bus);
int follower_wait(Follower *follower, sd_bus *bus);
