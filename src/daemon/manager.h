#pragma once

/* The daemon's facts and record, and the loop between them. Callbacks only update facts and arm one reconcile. */

#include "base/bus.h"
#include "core/request.h"
#include "daemon/jobs.h"
#include "daemon/triggers.h"
#include "daemon/view.h"
#include "store/config.h"

typedef struct Manager {
        sd_event *event;
        sd_bus *bus;
        Timer reconcile, wake;
        Jobs *jobs;
        Triggers *triggers;
        Cluster *cluster; /* NULL unless this is a node */
        View view;
        bool ready;

        Arena *arena;
        const char *boot_id;
        usec_t started;

        Arena *record_arena;
        Record record;
        char *record_text; /* of that record */
        bool record_saved;

        Arena *config_arena;
        Layers layers;
        Arena *policy_arena;
        Policy policy; /* the last that was read: an outage must not bring the defaults back */

        Arena *driver_arena, *usage_arena, *kubelet_arena;
        const DriverFacts *driver;
        Diagnosis diagnosis;
        const Usage *usage;
        usec_t driver_seen, usage_seen;
        bool usage_is_new;
        Kubelet kubelet; /* outlasts the look that it came with */
} Manager;

int manager_new(sd_event *event, Manager **ret);
void manager_free(Manager *m);
DEFINE_CLEANUP(Manager *, manager_free)

void manager_read_configuration(Manager *m);
void manager_doubt_driver(Manager *m);
/* The request is on disk when this returns, if the disk allows it. */
int manager_request(Manager *m, const Request *request, Error *error);
