#include <sys/queue.h>

#include "base/child.h"
#include "core/repair/record.h"
#include "daemon/jobs.h"
#include "daemon/worker/worker.h"
#include "kube/writes.h"

DEFINE_NAMES(work_names, "observe-driver", "observe-usage", "stop-unit", "start-unit", "stop-container",
             "start-container", "end-process", "run-hooks", "survey", "run-operation");

#define FIRST_BACK_OFF (100 * USEC_PER_MSEC)
#define LONGEST_BACK_OFF (30 * USEC_PER_SEC)
#define LOOK_TIMEOUT (5 * USEC_PER_MINUTE)
#define CHANGE_TIMEOUT (20 * USEC_PER_MINUTE)

typedef struct Job {
        TAILQ_ENTRY(Job) link;
        Jobs *jobs;
        ActionType type;
        char *target, *detail;
        Status status;
        uint64_t runs, failures;
        usec_t began, ended, not_before;
        Child *worker;
        Write *write;
} Job;

struct Jobs {
        sd_event *event;
        JobEvents events;
        Timer timer;
        usec_t wake_at;
        TAILQ_HEAD(, Job) list;
};

static bool is_look(ActionType type) {
        return type == ACTION_PROBE_DRIVER || type == ACTION_PROBE_USAGE;
}

/* A survey touches neither the driver nor its users, and its download may take an hour. */
static bool is_exclusive(ActionType type) {
        return action_is_on_host(type) && type != ACTION_SURVEY;
}

static usec_t timeout_of(const Action *action) {
        /* These have deadlines for each of their parts, and an install has none on purpose. */
        if (action->type == ACTION_RUN_HOOKS || action->type == ACTION_SURVEY ||
            (action->type == ACTION_RUN_OPERATION &&
             strings_contain(action->arguments, name_of(&operation_names, OPERATION_UPGRADE))))
                return USEC_INFINITY;
        return is_look(action->type) ? LOOK_TIMEOUT : CHANGE_TIMEOUT;
}

static void job_free(Job *job) {
        TAILQ_REMOVE(&job->jobs->list, job, link);
        child_free(job->worker);
        write_free(job->write);
        free(job->target);
        free(job->detail);
        free(job);
}

static usec_t pause_after(const Job *job) {
        if (job->failures > 0)
                return back_off(job->failures, action_is_on_host(job->type) ? USEC_PER_SEC : FIRST_BACK_OFF,
                                LONGEST_BACK_OFF);
        if (is_look(job->type))
                return 0;

        /* A server that alters what we write, or a unit that something starts again, must not make us spin. Short at
         * first, since the cordon comes right after another write to the Node. */
        return job->type == ACTION_SURVEY ? USEC_PER_SEC : back_off(job->runs, 2 * USEC_PER_MSEC, FIRST_BACK_OFF);
}

static void job_finish(Job *job, Status status, const char *detail, usec_t retry_after) {
        free(job->detail);
        job->detail = must(strdup(or_else(detail, "no reason given")));
        job->status = status;
        job->failures = status == STATUS_DONE ? 0 : job->failures + 1;
        job->runs++;
        job->ended = clock_now(CLOCK_MONOTONIC);
        job->not_before = job->ended + MAX(pause_after(job), retry_after);

        job->worker = child_free(job->worker);
        job->write = write_free(job->write);
        job->jobs->events.on_change(job->jobs->events.userdata);
}

static void on_write(Status status, const char *detail, usec_t retry_after, void *userdata) {
        job_finish(userdata, status, detail, retry_after);
}

static void on_worker(const Exit *exit, void *userdata) {
        Job *job = userdata;
        const JobEvents *events = &job->jobs->events;
        Error error;

        /* The order goes on in its unit, so losing its worker says nothing about it. The next one adopts it. */
        if (job->type == ACTION_RUN_OPERATION && exit->status != 0 && !exit->timed_out) {
                job->worker = child_free(job->worker);
                job->not_before = clock_now(CLOCK_MONOTONIC) + USEC_PER_SEC;
                events->on_change(events->userdata);
                return;
        }

        Arena *arena = arena_new();
        Reply *reply = NEW(arena, Reply);

        if (exit->timed_out)
                *reply =
                        (Reply){ .status = STATUS_FAILED,
                                 .detail = job->type == ACTION_RUN_OPERATION ? OPERATION_UNIT " has not ended in time" :
                                                                               "it has not ended in time" };
        else if (exit->status != 0 || reply_parse(arena, exit->output, reply, &error) < 0)
                *reply = (Reply){ .status = STATUS_FAILED,
                                  .detail = arena_printf(arena, "the worker gave no answer, and exited %d",
                                                         exit->status) };

        job_finish(job, reply->status, reply->detail, 0);
        events->on_host_job(job->type, job->began, reply, arena, events->userdata);
}

static void start_worker(Job *job, const Action *action, const Settings *settings) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        const char *target = job->type == ACTION_PROBE_DRIVER && settings->follow_reboot_required ?
                                     WITH_REBOOT_REQUEST :
                                     or_else(job->target, "");

        /* This very program and not the one on disk, which may have been upgraded to another format. */
        Strings words = strings_of(arena, ARGV("/proc/self/exe", "--work", name_of(&work_names, job->type), target));
        strings_extend(arena, &words, job->type == ACTION_PROBE_USAGE ? settings->stop_units : action->arguments);

        const Command command = { .argv = strings_argv(arena, words),
                                  .environment = (const char *const *) environ,
                                  .timeout = timeout_of(action),
                                  .errors = ERRORS_INHERIT };
        int r = child_start(job->jobs->event, &command, on_worker, job, &job->worker);
        if (r < 0)
                job_finish(job, job->type == ACTION_RUN_OPERATION ? STATUS_DEFERRED : STATUS_FAILED,
                           arena_printf(arena, "cannot start a worker: %s", strerror(-r)), 0);
}

void jobs_want(Jobs *jobs, const Action *action, Cluster *cluster, const Settings *settings) {
        Job *job = NULL, *other;

        TAILQ_FOREACH(other, &jobs->list, link) {
                /* One at a time on the host: our own nvidia-smi would count as a user, or load the module again. */
                if (other->worker &&
                    (is_exclusive(action->type) ? is_exclusive(other->type) : action->type == other->type))
                        return;
                if (other->type == action->type && streq(other->target, action->target))
                        job = other;
        }

        if (job && job->write)
                return;
        if (job && clock_now(CLOCK_MONOTONIC) < job->not_before) {
                if (!timer_armed(&jobs->timer) || job->not_before < jobs->wake_at)
                        timer_at(&jobs->timer, jobs->wake_at = job->not_before);
                return;
        }

        if (!job) {
                job = must(calloc(1, sizeof(Job)));
                *job = (Job){ .jobs = jobs,
                              .type = action->type,
                              .target = action->target ? must(strdup(action->target)) : NULL };
                TAILQ_INSERT_TAIL(&jobs->list, job, link);
        }

        job->status = STATUS_RUNNING;
        job->began = clock_now(CLOCK_MONOTONIC);
        if (action_is_on_host(action->type))
                start_worker(job, action, settings);
        else
                job->write = write_start(cluster, action, on_write, job);
}

void jobs_report(const Jobs *jobs, Arena *arena, Facts *facts) {
        const Job *job;

        TAILQ_FOREACH(job, &jobs->list, link)
                APPEND(arena, facts->outcomes,
                       { job->type, arena_strdup(arena, job->target), job->status, job->failures,
                         arena_strdup(arena, job->detail), job->ended });
}

#define DROP_JOBS(jobs, condition)                                            \
        for (Job *job = TAILQ_FIRST(&(jobs)->list), *next; job; job = next) { \
                next = TAILQ_NEXT(job, link);                                 \
                if (condition)                                                \
                        job_free(job);                                        \
        }

void jobs_forget_finished(Jobs *jobs) {
        DROP_JOBS(jobs, job->status != STATUS_RUNNING);
}

void jobs_cancel(Jobs *jobs, ActionType type) {
        DROP_JOBS(jobs, job->type == type && job->status == STATUS_RUNNING);
}

void jobs_cancel_writes(Jobs *jobs) {
        DROP_JOBS(jobs, !action_is_on_host(job->type));
}

Jobs *jobs_new(sd_event *event, const JobEvents *events) {
        Jobs *jobs = must(calloc(1, sizeof(Jobs)));

        *jobs = (Jobs){ .event = event, .events = *events };
        TAILQ_INIT(&jobs->list);
        timer_init(&jobs->timer, event, events->on_change, events->userdata);
        return jobs;
}

void jobs_free(Jobs *jobs) {
        DROP_JOBS(jobs, true);
        timer_done(&jobs->timer);
        free(jobs);
}
