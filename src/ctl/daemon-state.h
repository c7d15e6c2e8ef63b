#pragma once

/* The part of the status that lockstepctl doctor examines. */

#include "ctl/service.h"

typedef struct DaemonState {
        Diagnosis diagnosis;
        const char *state, *pause_reason;
        Blockers blockers;
        Warnings warnings;
} DaemonState;

static inline int daemon_state_read(Arena *arena, sd_bus *bus, DaemonState *ret, sd_bus_error *error) {
        ServiceStatus s;

        int r = service_read_status(arena, bus, &s, error);
        if (r < 0)
                return r;

        *ret = (DaemonState){ s.diagnosis, name_of(&state_names, s.state), s.pause_reason, s.blockers, s.warnings };
        return 0;
}
