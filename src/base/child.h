#pragma once

#include "base/process.h"
#include "base/timer.h"

/* A command that runs beside the event loop. */
typedef struct Child Child;

/* done is called once, and may free the child. */
int child_start(sd_event *event, const Command *command, void (*done)(const Exit *exit, void *userdata), void *userdata,
                Child **ret);
/* Kills it if it still runs. */
Child *child_free(Child *child);
