#pragma once

/* Paces the reads of a command that waits. */

#include "ctl/ctl.h"

typedef struct Poller {
        usec_t deadline;    /* of --timeout */
        usec_t began;       /* the read that is under way, or the last */
        usec_t last_answer; /* 0 until there has been one */
        bool failing;
} Poller;

Poller poller_start(const Invocation *in);

/* Takes the result of a read. An API server that has answered before may be away for a while, which is only logged.
 * Gives a negative number, and has logged it, when it is time to give up. */
int poller_note(Poller *poller, int result, const Error *error);
/* Sleeps until the next read. Gives -ETIME, and has logged it, at the end of --timeout. */
int poller_sleep(Poller *poller);
