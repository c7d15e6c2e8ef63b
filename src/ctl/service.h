#pragma once

/* lockstepctl's side of the bus: reading the service's status, and following it until something is over. */

#include "ctl/ctl.h"
#include "store/status.h"

/* A call may have to wait for a probe of the host, or for a password. */
#define SERVICE_CALL_TIMEOUT (5 * USEC_PER_MINUTE)

/* An empty text is NULL. */
int service_read_status(Arena *arena, sd_bus *bus, ServiceStatus *ret, sd_bus_error *error);

/* These log their errors. */
int service_connect(sd_bus **ret);
int service_connect_and_read(Arena *arena, sd_bus **ret_bus, ServiceStatus *ret_status);
int service_log_failure(int r, const sd_bus_error *error);
/* Calls a method that takes nothing. */
int service_ask(sd_bus *bus, const char *method, sd_bus_message **ret);

/* It reads the status again after each signal, and shows the progress. This is --wait, and lockstepctl wait. */
typedef struct Follower Follower;

struct Follower {
        const Invocation *in;
        bool (*is_over)(Follower *follower, const ServiceStatus *status);
        bool is_quiet; /* the repair's progress is not what is waited for */

        /* Only for follower_attempt_has_ended(). */
        const char *id;   /* of the repair */
        usec_t requested; /* a result from before this time belongs to an earlier attempt */
        Result result;    /* none until the attempt has ended */
        const char *message;

        /* The last that was read. */
        Arena *status_arena;
        ServiceStatus status;

        /* What has been printed already. */
        const char *shown_state, *shown_reason;
        Strings shown_blockers;
};

void follower_done(Follower *follower);

/* An `is_over` for one attempt. */
bool follower_attempt_has_ended(Follower *follower, const ServiceStatus *status);

/* Both log their errors. Subscribe before sending the request, so that no signal is missed. */
int follower_subscribe(Follower *follower, sd_bus *bus);
/* Returns an exit status, which is 0 once the wait is over. */
int follower_wait(Follower *follower, sd_bus *bus);
