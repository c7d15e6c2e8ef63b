#pragma once

/* The daemon around the runner.
 *
 * The runner calls back here for all that has an effect: the time, the settings and the cluster as facts, saving the
 * record, and starting an action. A round is one such pass, and a timer starts it whenever something may have changed.
 * It ends with a new view, whose differences from the last go to the journal, the bus, the exported files and the
 * hooks. A request from the bus is saved and followed by a round before its caller gets an answer. */

#include "base/bus.h"
#include "core/runner/runner.h"
#include "daemon/bus/queries.h"
#include "daemon/configuration.h"
#include "daemon/status/exports.h"
#include "daemon/status/view.h"
#include "daemon/storage.h"
#include "daemon/triggers.h"
#include "kube/cluster.h"

typedef struct Manager {
        sd_event *event;
        sd_bus *bus;
        Arena *arena;
        const char *boot_id, *host_id;

        Runner runner;
        Timer round, heartbeat;
        Arena *old_record; /* a decision or a request points into it until it is over */

        Storage storage;
        Configuration configuration;
        Triggers *triggers;
        Cluster *cluster; /* NULL unless this is a node */

        Arena *early_arena; /* NULL unless there is an early diagnosis that the view has yet to take */
        Diagnosis early_diagnosis;

        View view, public_view;
        Queries queries;
        Exports exports;
        bool ready;
        const char *request_notice; /* for the journal, during the round that follows a request */
} Manager;

int manager_new(sd_event *event, Manager **ret);
/* When the service ends in good order. */
void manager_stop(Manager *m);
void manager_free(Manager *m);
DEFINE_CLEANUP(Manager *, manager_free)

void manager_read_configuration(Manager *m);
/* See runner_renew_driver(). */
void manager_renew_driver(Manager *m);
/* The view's, unless packages have just changed: a script that waits right after apt must not be told "settled". */
Outlook manager_outlook(const Manager *m);
/* Answers the call once there are facts from after now. */
void manager_query(Manager *m, QueryKind kind, sd_bus_message *call);
/* The request is on disk when this succeeds. -EIO if it could not be saved. */
int manager_request(Manager *m, const Request *request, const char *caller, Error *error);
