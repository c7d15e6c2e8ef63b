#pragma once

/* The files that others read: the metrics, and the notice for the message of the day. */

#include "daemon/view.h"
#include "store/history.h"

typedef struct Export {
        char *path, *text; /* as it was last written */
        bool warned;
} Export;

typedef struct Exports {
        Export metrics, notice;
} Exports;

void exports_update(Exports *exports, const View *view, const History *history, const Settings *settings);
/* Removes the files: with nobody to keep them true, they would go on saying that all is well. */
void exports_done(Exports *exports);
