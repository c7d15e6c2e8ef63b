#pragma once

/* What a repair would do, and what stands in its way. A plan is made from the facts alone and is never stored. Each
 * decision of an attempt makes it again, and so do the guard and "lockstepctl plan". */

#include "core/facts/facts.h"
#include "core/plan/blocker.h"
#include "core/plan/options.h"

typedef enum PodAction { POD_KEEP, POD_EVICT, POD_PAUSE, POD_WAIT, POD_BLOCK } PodAction;

extern const Names pod_action_names;

/* When an evicted pod's turn comes. */
typedef enum Turn {
        TURN_STUCK,    /* it cannot start anyway: tried once, and never waited for */
        TURN_BUDGETED, /* it may be refused, so it goes before those that cannot be */
        TURN_REST,
        TURN_RETURNING, /* it tolerates the cordon, so it goes once the others have ended */
        TURN_AGENT,     /* see pod_is_agent(): only just before the reload */
} Turn;

typedef struct PodPlan {
        const char *namespace, *name;
        PodAction action;
        const char *reason;
        Turn turn;
        const Pod *pod;
        const Budget *budget; /* that its eviction uses up, or NULL */
        bool names_process;   /* the reason does, so it is private */
        bool migrates;        /* KubeVirt moves it instead of ending it */
        bool held_by_dry_run; /* the answer to one is why it blocks */
} PodPlan;

/* A container, a process or a job. The id is its user_handle(), or Slurm's. */
typedef struct Stop {
        const char *id, *name;
        Strings podman_options;
} Stop;

typedef LIST(Stop) Stops;

typedef struct Plan {
        Remedy remedy;
        bool upgrade;  /* the gated packages are installed first */
        bool rollback; /* with `upgrade`: the saved packages instead; without: the kept driver is loaded */
        bool bridged;  /* new jobs start meanwhile */
        bool blocked;
        bool rolls;     /* a budget lets its pods go only as their replacements become Ready */
        bool uncertain; /* something could not be read, so there may be more blockers */
        LIST(PodPlan) pods;
        Strings units; /* in the order of stopping */
        Stops containers, processes;
        Stops jobs;      /* of Slurm, which are requeued or cancelled */
        Strings modules; /* in the order of unloading */
        Blockers blockers;
} Plan;

/* What the parts of a plan are made from. */
typedef struct Planner {
        Arena *arena;
        const Facts *f;
        Options options;
        Plan *plan;
} Planner;

/* Needs the driver and its usage, and an answer or an error from Slurm and every source of a cluster. */
Plan plan_make(Arena *arena, const Facts *f, Remedy remedy, Options options);

/* Whether the plan would move or wait for anybody's work, other than that of NVIDIA's services and of DaemonSets. If
 * not, the host is clear. */
bool plan_moves_work(const Facts *f, const Plan *plan);
/* The same, or it may end work that we cannot see. */
bool plan_disturbs_work(const Facts *f, const Plan *plan);
/* When all jobs that are in the way will have ended, and no sooner than now. USEC_INFINITY if that cannot be told. */
usec_t plan_jobs_end(const Plan *plan, usec_t now);
const Blocker *plan_find_blocker(const Plan *plan, BlockerType type);

/* Why the kept driver of that version could not be loaded now, as a clause; or NULL. */
const char *kept_driver_blocker(Arena *arena, const Facts *f, const char *version);

/* The mistakes in the settings and the hooks. */
Blockers blockers_of_configuration(Arena *arena, const Facts *f);
/* The two for which no repair is even begun. */
Blocker blocker_of_manual_remedy(void);
Blocker blocker_of_forbidden_reboot(void);

/* A blocker has the advice of its type, unless it is given its own. The pointer lasts until the next one. */
Blocker *plan_block(const Planner *p, BlockerType type, const char *object, const char *format, ...) _printf_(4, 5);
Blocker *plan_block_advising(const Planner *p, BlockerType type, const char *object, Advice advice, const char *format,
                             ...) _printf_(5, 6);

/* For the job that has just been added as a blocker. */
void plan_note_end(const Planner *p, usec_t ends);

/* The parts of a plan. */

/* For the Node, the fleet's policy and the pods. */
void plan_cluster(const Planner *p);
/* Blocks the plan, unless that source is known. */
void plan_source(const Planner *p, const Source *source);

/* For units, containers, processes and modules. */
void plan_host(const Planner *p);

/* That setting is for the system's units alone. */
bool unit_is_in_stop_units(const Settings *settings, const char *name);

/* Whether the GPU Operator's MIG manager would make the instances again. */
bool mig_is_managed(const Facts *f);
/* Whether it falls to nvidia-mig-parted to bring the MIG layout back. */
bool mig_parted_restores(const Facts *f);

/* For Slurm's jobs. The plan must have its units. */
void plan_slurm(const Planner *p);
/* The pause and the canaries, which also hold for an install that stops nobody. */
void plan_slurm_fleet(const Planner *p);
/* Whether plan_slurm() answers for that user. */
bool user_is_slurms(const Facts *f, const User *user);

/* Whether the job has to end first, whatever its processes do. */
bool slurm_job_is_affected(const SlurmFacts *slurm, const SlurmJob *job, Remedy remedy);

static inline bool remedy_disturbs(Remedy remedy) {
        return remedy == REMEDY_RELOAD || remedy == REMEDY_REBOOT;
}

static inline bool reboot_is_allowed(const Settings *settings, Options options) {
        return options.reboot || settings->reboot != REBOOT_NEVER;
}

/* The windows and blackouts that hold for such a repair. */
Calendar plan_calendar(const Settings *settings, Options options);
