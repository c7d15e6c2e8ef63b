#pragma once

/* The files that others read: the metrics for Prometheus' node exporter, the notice for the message of the day, and the
 * story for lockstepctl. Each is made from the status after every decision, and written only if its text has changed.
 * So the metrics give an age as the time at which it began. A file that cannot be written is removed, and its error
 * becomes a warning in the next status. */

#include "store/history.h"
#include "store/status.h"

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

void exports_update(Exports *exports, const ServiceStatus *status, const ServiceStatus *public_status,
                    const History *history, const Settings *settings);
/* Removes the files: with nobody to keep them true, they would go on saying that all is well. */
void exports_done(Exports *exports);
