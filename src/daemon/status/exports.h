#pragma once

/* The files that others read: the metrics, the notice for the message of the day, and the story for lockstepctl. */

#include "daemon/status/view.h"
#include "store/history.h"

/* The metrics are written at least this often, so that an alert can tell when nobody keeps them. */
#define HEARTBEAT USEC_PER_MINUTE

typedef struct Export {
        char *path;
        char *text; /* as it was last written */
        int error;  /* of the last try to write it */
} Export;

typedef struct Exports {
        Export metrics, notice, story, private_story;
} Exports;

void exports_update(Exports *exports, const View *view, const View *public_view, const History *history,
                    const Settings *settings);
/* Removes the files: with nobody to keep them true, they would go on saying that all is well. */
void exports_done(Exports *exports);
