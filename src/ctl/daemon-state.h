#pragma once

/* The daemon, as its bus object shows it. */

#include "base/bus.h"
#include "core/plan.h"

typedef struct DaemonState {
        Diagnosis diagnosis;
        const char *state, *reason, *repair_id, *pause_reason;
        usec_t since;
        Blockers blockers;
        struct {
                const char *id, *result, *message;
                usec_t time;
        } last;
} DaemonState;

/* These two log their errors. */
int daemon_connect(sd_bus **ret);
int daemon_log_failure(int r, const sd_bus_error *error);

/* An empty text is NULL. */
int daemon_state_read(Arena *arena, sd_bus *bus, DaemonState *ret, sd_bus_error *error);
