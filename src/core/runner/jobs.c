#include "core/runner/runner.h"

#define FIRST_PAUSE (2 * USEC_PER_MSEC)
#define FIRST_BACK_OFF (100 * USEC_PER_MSEC)
#define FIRST_HOST_BACK_OFF USEC_PER_SEC
#define LONGEST_BACK_OFF (30 * USEC_PER_SEC)
#define ADOPTION_PAUSE USEC_PER_SEC

#define FOREACH_JOB(job, runner) \
        for (Job *job = TAILQ_FIRST(&(runner)->jobs), *next_; job && (next_ = TAILQ_NEXT(job, link), true); job = next_)

static void job_stop(Job *job) {
        if (!job->in_flight)
                return;

        job->runner->effects->stop(job, job->runner->userdata);
        job->in_flight = false;
        job->handle = NULL;
}

static Job *job_new(Runner *runner, const Action *action) {
        Job *job = must(calloc(1, sizeof(Job)));

        job->runner = runner;
        job->type = action->type;
        if (action->target)
                job->target = must(strdup(action->target));

        TAILQ_INSERT_TAIL(&runner->jobs, job, link);
        return job;
}

static void job_free(Job *job) {
        job_stop(job);
        TAILQ_REMOVE(&job->runner->jobs, job, link);
        free(job->target);
        free(job->detail);
        free(job);
}

static usec_t pause_after(const Job *job) {
        if (job->failures > 0) {
                usec_t first = action_runs_in_worker(job->type) ? FIRST_HOST_BACK_OFF : FIRST_BACK_OFF;

                return back_off(job->failures, first, LONGEST_BACK_OFF);
        }

        if (action_is_probe(job->type) || job->type == ACTION_PROBE_SLURM)
                return 0;
        /* Thousands of nodes share one controller, or one server. */
        if (job->type == ACTION_CALL_SLURM || job->type == ACTION_CALL_LOCK)
                return back_off(job->runs, FIRST_BACK_OFF, LONGEST_BACK_OFF);
        if (job->type == ACTION_SURVEY || job->type == ACTION_SYNC_BRIDGE)
                return USEC_PER_SEC;

        /* A server that alters what we write, or a unit that something starts again, must not make us spin. Short at
         * first, since the cordon comes right after another write to the Node. */
        return back_off(job->runs, FIRST_PAUSE, FIRST_BACK_OFF);
}

void job_finish(Job *job, Status status, const char *detail, usec_t retry_after) {
        assert(job->in_flight);
        assert(status != STATUS_RUNNING);

        free(job->detail);
        job->detail = must(strdup(or_else(detail, "no reason given")));
        job->status = status;
        job->last_status = status;
        job->failures = status == STATUS_DONE ? 0 : job->failures + 1;
        job->runs++;
        job->ended = runner_uptime(job->runner);
        job->not_before = job->ended + MAX(pause_after(job), retry_after);

        job_stop(job);
        runner_schedule(job->runner);
}

void job_lose(Job *job) {
        assert(job->in_flight);

        job->not_before = runner_uptime(job->runner) + ADOPTION_PAUSE;
        job_stop(job);
        runner_schedule(job->runner);
}

/* A survey touches neither the driver nor its users, and its download may take an hour. */
static bool is_exclusive(ActionType type) {
        return action_is_on_host(type) && type != ACTION_SURVEY;
}

static bool is_in_the_way(const Job *job, const Action *action) {
        if (!job->in_flight)
                return false;

        /* One at a time on the host: our own nvidia-smi would count as a user, or load the module again. */
        if (is_exclusive(action->type))
                return is_exclusive(job->type);
        /* What is read beside a write may be from before it or after it. */
        if (action_is_for_slurm(action->type))
                return action_is_for_slurm(job->type);

        if (job->type != action->type)
                return false;
        return action->type == ACTION_SURVEY || action->type == ACTION_CALL_LOCK || streq(job->target, action->target);
}

void jobs_want(Runner *runner, const Action *action, const Facts *f) {
        usec_t now = runner_uptime(runner);
        Job *job = NULL;

        FOREACH_JOB(other, runner) {
                if (is_in_the_way(other, action))
                        return;
                if (other->type == action->type && streq(other->target, action->target))
                        job = other;
        }

        if (!job)
                job = job_new(runner, action);
        else if (now < job->not_before) {
                runner_schedule_at(runner, job->not_before);
                return;
        }

        if (action->type == ACTION_CALL_SLURM)
                runner->slurm = NULL;

        job->status = STATUS_RUNNING;
        job->began = now;
        job->in_flight = true;
        runner->effects->start(job, action, f, runner->userdata);
}

void jobs_report(const Runner *runner, Arena *arena, Facts *f) {
        FOREACH_JOB(job, runner) {
                Outcome outcome = {
                        .type = job->type,
                        .target = arena_strdup(arena, job->target),
                        .status = job->status,
                        .last_status = job->last_status,
                        .failures = job->failures,
                        .detail = arena_strdup(arena, job->detail),
                        .time = job->ended,
                };

                APPEND(arena, f->outcomes, outcome);
        }
}

void jobs_enter_state(Runner *runner, State state) {
        bool drains = state >= STATE_DRAINING && state <= STATE_REBOOTING;

        FOREACH_JOB(job, runner) {
                if (job->type == ACTION_TRY_EVICTION && drains)
                        continue;
                if (job->status != STATUS_RUNNING)
                        job_free(job);
        }
}

void jobs_cancel(Runner *runner, ActionType type) {
        FOREACH_JOB(job, runner)
        if (job->type == type && job->status == STATUS_RUNNING)
                job_free(job);
}

void jobs_cancel_writes(Runner *runner) {
        FOREACH_JOB(job, runner)
        if (!action_runs_in_worker(job->type))
                job_free(job);
}

void jobs_cancel_all(Runner *runner) {
        FOREACH_JOB(job, runner)
        job_free(job);
}
