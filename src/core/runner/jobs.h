#pragma once

/* The jobs are the actions that run or have run: no duplicates, and a back-off after a failure. What came of them goes
 * back to the next decision as facts. */

#include <sys/queue.h>

#include "core/repair/record.h"
#include "core/runner/actions.h"

typedef struct Runner Runner;

typedef struct Job {
        TAILQ_ENTRY(Job) link;
        Runner *runner;
        ActionType type;
        const ActionInfo *info;
        char *target;

        Status status, last_status;
        char *detail;
        uint64_t runs, failures;
        usec_t began, ended, not_before; /* uptime */

        bool in_flight; /* between the effects `start` and `stop` */
        void *handle;   /* for those two */
} Job;

typedef TAILQ_HEAD(Jobs, Job) Jobs;

/* Starts the action, unless it runs already or has to wait. A decision follows when it is worth asking again. */
void jobs_want(Runner *runner, const Action *action, const Facts *f);
void jobs_report(const Runner *runner, Arena *arena, Facts *f);

/* `retry_after` is the least time until it is tried again. */
void job_finish(Job *job, Status status, const char *detail, usec_t retry_after);
/* We no longer follow it, but it may be going on. It counts as running, and is started again to adopt it. */
void job_lose(Job *job);

/* Outcomes belong to the state in which they came about. Only a dry run also serves the drain that follows it. */
void jobs_enter_state(Runner *runner, State state);
/* A probe that began before a change may have missed it. */
void jobs_cancel(Runner *runner, ActionType type);
void jobs_cancel_writes(Runner *runner);
void jobs_cancel_all(Runner *runner);
