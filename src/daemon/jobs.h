#pragma once

/* The one table of running actions: no duplicates, a deadline for each, back-off after a failure. What came of them
 * goes back to the core as facts. */

#include "core/facts/facts.h"
#include "kube/cluster.h"
#include "store/reply.h"

typedef struct Jobs Jobs;

typedef struct JobEvents {
        /* A job on the host is over, which began at that uptime. The callee takes over the reply's arena. */
        void (*on_host_job)(ActionType type, usec_t began, const Reply *reply, Arena *arena, void *userdata);
        /* It is time to decide again. */
        void (*on_change)(void *userdata);
        void *userdata;
} JobEvents;

Jobs *jobs_new(sd_event *event, const JobEvents *events);
void jobs_free(Jobs *jobs);

/* Starts the action, unless it runs already or has to wait. Then on_change is called when it is worth asking again. */
void jobs_want(Jobs *jobs, const Action *action, Cluster *cluster, const Settings *settings);
void jobs_report(const Jobs *jobs, Arena *arena, Facts *facts);

/* Outcomes belong to the state in which they came about. */
void jobs_forget_finished(Jobs *jobs);
/* A look that began before a change may have missed it. */
void jobs_cancel(Jobs *jobs, ActionType type);
void jobs_cancel_writes(Jobs *jobs);
