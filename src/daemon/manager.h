#pragma once

/* The daemon's facts and record, and the loop between them. Callbacks only update facts and arm one reconcile. */

#include "base/bus.h"
#include "core/repair/request.h"
#include "daemon/bus/queries.h"
#include "daemon/configuration.h"
#include "daemon/jobs.h"
#include "daemon/status/exports.h"
#include "daemon/status/view.h"
#include "daemon/storage.h"
#include "daemon/triggers.h"

typedef struct Manager {
        sd_event *event;
        sd_bus *bus;
        Timer reconcile, wake, heartbeat;
        usec_t next_reconcile; /* at the earliest */
        Jobs *jobs;
        Triggers *triggers;
        Cluster *cluster; /* NULL unless this is a node */
        View view;
        bool ready;
        const char *request_notice; /* for the journal, during the reconcile that follows a request */

        Arena *arena;
        const char *boot_id;
        usec_t started;

        Storage storage;
        Configuration configuration;
        Queries queries;
        Exports exports;

        Arena *driver_arena, *usage_arena, *kubelet_arena;
        const DriverFacts *driver;
        Diagnosis diagnosis;
        const Usage *usage;
        usec_t driver_seen, usage_seen;
        bool usage_is_new;
        bool look_is_requested; /* the next look at the driver to end is one that a caller asked for */
        usec_t driver_wanted;   /* a look at the driver has to begin after this uptime */
        Kubelet kubelet;        /* these two outlast the look that they came with */
        Hooks hooks;
} Manager;

int manager_new(sd_event *event, Manager **ret);
void manager_free(Manager *m);
DEFINE_CLEANUP(Manager *, manager_free)

void manager_read_configuration(Manager *m);
/* Has the driver looked at anew, on a caller's word. Callers that come while that look runs share it, and one more
 * follows. */
void manager_renew_driver(Manager *m);
/* Answers the call once there are facts from after now. */
void manager_query(Manager *m, QueryKind kind, sd_bus_message *call);
/* The request is on disk when this succeeds. -EIO if it could not be saved. */
int manager_request(Manager *m, const Request *request, const char *caller, Error *error);
