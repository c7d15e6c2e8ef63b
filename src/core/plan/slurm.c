#include <inttypes.h>

#include "base/sentence.h"
#include "core/plan/canaries.h"
#include "core/plan/plan.h"

/* For a poll, a reload and its validation. */
#define RELOAD_TIME (2 * USEC_PER_MINUTE)

typedef LIST(SlurmJob) SlurmJobs;

static const SlurmJob *job_of_user(const Facts *f, const User *user) {
        return f->slurm ? slurm_job_of_process(f->slurm, user->pid) : NULL;
}

bool user_is_slurms(const Facts *f, const User *user) {
        return f->in_slurm && (user->slurm || job_of_user(f, user));
}

bool slurm_job_is_affected(const SlurmFacts *slurm, const SlurmJob *job, Remedy remedy) {
        return remedy == REMEDY_REBOOT || slurm_job_has_gpu(slurm, job);
}

static bool is_disturbed(const Planner *p, const SlurmJob *job) {
        FOREACH(user, p->f->usage->users)
                if (job_of_user(p->f, user) == job)
                        return true;
        return slurm_job_is_affected(p->f->slurm, job, p->plan->remedy);
}

static bool is_in_the_way(const Planner *p, const SlurmJob *job) {
        /* If slurmd stays away for SlurmdTimeout=, Slurm ends all of the node's jobs. */
        return is_disturbed(p, job) || strings_contain(p->plan->units, SLURM_UNIT);
}

static usec_t end_of(const SlurmJob *job) {
        return job->ends > 0 ? job->ends : USEC_INFINITY;
}

/* The job that may last longest comes first. */
static int compare_jobs(const void *left, const void *right) {
        const SlurmJob *a = left;
        const SlurmJob *b = right;

        if (end_of(a) != end_of(b))
                return end_of(a) > end_of(b) ? -1 : 1;
        return strverscmp(a->id, b->id);
}

static const char *describe_job(Arena *arena, const SlurmJob *job) {
        const char *name = arena_printf(arena, "Job %s of user %s", job->id, job->user);

        if (job->completing)
                return arena_printf(arena, "%s is completing.", name);
        if (!job->time_limit)
                return arena_printf(arena, "%s has no time limit.", name);
        return arena_printf(arena, "%s has a time limit of %s.", name, job->time_limit);
}

static const char *explain_job(const Planner *p, const SlurmJob *job) {
        const char *description = describe_job(p->arena, job);

        if (is_disturbed(p, job))
                return description;
        return SENTENCES(p->arena, description,
                         "It uses no GPU, but it needs slurmd, which is stopped for the reload.");
}

static Advice advice_for_last(const Planner *p, const SlurmJob *job) {
        const Advice to_end_them = { WAIT_LIMIT_ADVICE, "To requeue or cancel the jobs now", "--evict-jobs" };

        if (job->completing)
                return ADVICE("The repair goes on once Slurm has cleaned up after it.");
        if (job->ends == 0)
                return advice_after(p->arena, "Nothing says when the node will be clear.", to_end_them);

        Slot slot = { .node = p->f->slurm->node.name };
        slot_apply_notes(&slot, p->f->slurm->reservations);

        bool is_bounded = p->f->slurm->node.drained || slot.reserved_from > 0;
        const char *lead = is_bounded ? "The node" : "Unless new jobs start, the node";
        const char *when = arena_printf(p->arena, "%s is clear by %s at the latest.", lead,
                                        timestamp_format(p->arena, MAX(job->ends, slot.reserved_from)));
        return advice_after(p->arena, when, to_end_them);
}

static void plan_jobs(const Planner *p) {
        SlurmJobs jobs = {};

        FOREACH(job, p->f->slurm->jobs)
                if (is_in_the_way(p, job))
                        APPEND(p->arena, jobs, *job);
        if (jobs.n > 1)
                qsort(jobs.items, jobs.n, sizeof(SlurmJob), compare_jobs);

        FOREACH(job, jobs) {
                const char *object = arena_printf(p->arena, "job %s", job->id);

                if (p->options.evict_jobs) {
                        APPEND(p->arena, p->plan->jobs,
                               { .id = job->id, .name = arena_printf(p->arena, "%s of user %s", object, job->user) });
                        continue;
                }

                plan_block_advising(p, BLOCKER_SLURM_JOB, object,
                                    job == jobs.items ? advice_for_last(p, job) : ADVICE(NULL), "%s",
                                    explain_job(p, job));
                plan_note_end(p, job->completing && job->ends == 0 ? p->f->now : job->ends);
        }
}

static void plan_slurmd(const Planner *p) {
        FOREACH(user, p->f->usage->users)
                if (user_is_slurmd(user) && user->use != USE_MAPPED_LIBRARY)
                        strings_add(p->arena, &p->plan->units, SLURM_UNIT);
}

/* Such as one that has started since Slurm was asked, or that its job has left behind. */
static void plan_unlisted_processes(const Planner *p) {
        FOREACH(user, p->f->usage->users) {
                if (!user->slurm || user_is_slurmd(user) || job_of_user(p->f, user))
                        continue;

                plan_block_advising(p, BLOCKER_SLURM_JOB, arena_printf(p->arena, "PID %" PRIu64, user->pid),
                                    ADVICE("The repair goes on once it exits."), "%s, and was started by Slurm.",
                                    user_describe(p->arena, user));

                /* On a node that is open, the next look at Slurm mostly shows its job. */
                if (!p->f->slurm->node.drained)
                        plan_note_end(p, p->f->now);
        }
}

/* Slurm does that as soon as the drained node is idle, which may be in the middle of the change. So it goes first. */
static void plan_shutdown(const Planner *p) {
        const SlurmNode *node = &p->f->slurm->node;

        if (!node->drained || p->plan->jobs.n > 0 || plan_find_blocker(p->plan, BLOCKER_SLURM_JOB))
                return;

        if (node->reboot_is_due)
                plan_block_advising(
                        p, BLOCKER_SLURM_SHUTDOWN, node->name,
                        ADVICE(arena_printf(
                                p->arena,
                                "The repair goes on after that. To do without it: `scontrol cancel_reboot %s`.",
                                node->name)),
                        "Slurm has been asked to reboot this node once it has no job.");
        else if (node->power_down_is_due)
                plan_block_advising(p, BLOCKER_SLURM_SHUTDOWN, node->name,
                                    ADVICE("The repair goes on when it is back."),
                                    "Slurm has been asked to power this node down once it has no job.");
}

/* No job would ever power it up again, and it would keep its slot. */
static void plan_power_saving(const Planner *p) {
        const SlurmFacts *slurm = p->f->slurm;
        usec_t idle_since = slurm->jobs.n > 0 || slurm->node.last_busy == 0 ? p->f->now : slurm->node.last_busy;
        bool only_reloads = p->plan->remedy == REMEDY_RELOAD && !p->plan->upgrade;

        if (!slurm->power.saves || slurm->power.can_exclude || p->plan->rollback)
                return;
        if (only_reloads && p->f->now + RELOAD_TIME <= idle_since + slurm->power.idle_time)
                return;

        plan_block(p, BLOCKER_SLURM_POWER_SAVING, slurm->node.name,
                   "Slurm powers this node down after %s without a job, which may be in the middle of the repair.",
                   timespan_format(p->arena, slurm->power.idle_time));
}

static void plan_unmanaged(const Planner *p) {
        const Unit *slurmd = usage_find_unit(p->f->usage, SLURM_UNIT);

        if (!slurmd || !slurmd->active || strings_contain(p->plan->units, SLURM_UNIT))
                return;

        if (!hooks_declare(&p->f->hooks, HOOK_DRAIN))
                plan_block(p, BLOCKER_SLURM, SLURM_UNIT, "slurmd is running, and could start a job during the repair.");
}

void plan_slurm_fleet(const Planner *p) {
        const SlurmFacts *slurm = p->f->slurm;
        bool follows_rollout = p->options.candidate && rollout_is_in_slurm(p->f);

        if (!remedy_disturbs(p->plan->remedy) && !follows_rollout)
                return;

        assert(slurm);
        if (slurm_is_cut_off(slurm, p->options.stops_slurmd))
                return;
        if (slurm->error) {
                p->plan->uncertain = true;
                plan_block(p, BLOCKER_SLURM_UNREADABLE, "Slurm", "Cannot ask Slurm: %s.", slurm->error);
                return;
        }

        if (slurm->pause)
                plan_block_advising(
                        p, BLOCKER_FLEET_PAUSED, SLURM_PAUSE, ADVICE("To go on: `lockstepctl fleet --slurm resume`."),
                        "Repairs are paused on all nodes of Slurm: %s.", or_else(slurm->pause, "no reason given"));
        if (follows_rollout)
                plan_canaries(p);
}

void plan_slurm(const Planner *p) {
        const SlurmFacts *slurm = p->f->slurm;

        if (!p->f->in_slurm) {
                plan_unmanaged(p);
                return;
        }

        assert(slurm);
        if (slurm->error)
                return;

        plan_slurmd(p);
        plan_jobs(p);
        plan_unlisted_processes(p);
        plan_shutdown(p);
        plan_power_saving(p);
}
