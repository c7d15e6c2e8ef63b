#pragma once

/* What can stand in a repair's way. Each type has a row in blocker.c, and an entry in docs/blockers.md. */

#include "base/clock.h"
#include "core/diagnose/advice.h"

#define WAIT_LIMIT_ADVICE "WaitForJobs= can limit the wait."

typedef enum BlockerType {
        BLOCKER_REPAIR_FAILED,
        BLOCKER_PAUSED,
        BLOCKER_ATTEMPTS_SPENT,
        BLOCKER_BACK_OFF,
        BLOCKER_RECORD_UNSAVED,
        BLOCKER_HOOK_WAITING,
        BLOCKER_NO_SLOT,
        BLOCKER_FLEET_HALTED,
        BLOCKER_HOLDS_UP_FLEET,

        BLOCKER_CONFIGURATION,
        BLOCKER_HOOK_REFUSED,
        BLOCKER_WINDOW,
        BLOCKER_BLACKOUT,

        BLOCKER_DRIVER_UNKNOWN,
        BLOCKER_DRIVER_NOT_LOADABLE,
        BLOCKER_DRIVER_REJECTED,
        BLOCKER_MODULE_REMOVED,
        BLOCKER_UPGRADE_NOT_READY,
        BLOCKER_ROLLBACK_NOT_READY,
        BLOCKER_REBOOT_NEEDED,
        BLOCKER_REBOOT_SPENT,
        BLOCKER_CDI_GENERATOR_MISSING,
        BLOCKER_NVLINK_DOMAIN,

        BLOCKER_PROCESS,
        BLOCKER_USERS_UNKNOWN,
        BLOCKER_DEPENDENT_UNIT,
        BLOCKER_SLURM,
        BLOCKER_SLURM_UNREADABLE,
        BLOCKER_SLURM_JOB,
        BLOCKER_SLURM_SHUTDOWN,
        BLOCKER_SLURM_POWER_SAVING,
        BLOCKER_LOCK_TAKEN,
        BLOCKER_LOCK_FAILING,
        BLOCKER_GPU_PARTITIONED,
        BLOCKER_MODULE_PINNED,
        BLOCKER_MODULE_NOT_RELOADABLE,

        BLOCKER_CLUSTER_UNREADABLE,
        BLOCKER_NODE_NOT_REGISTERED,
        BLOCKER_NOT_ENROLLED,
        BLOCKER_NODE_REMOVAL,
        BLOCKER_FLEET_PAUSED,
        BLOCKER_ROLLOUT_DAMAGED,
        BLOCKER_ROLLOUT_FULL,
        BLOCKER_POOL_ORDER,
        BLOCKER_POOL_STALLED,
        BLOCKER_CANARIES,
        BLOCKER_CANARY_SILENT,
        BLOCKER_HOLD,
        BLOCKER_OPERATOR_SKIP,
        BLOCKER_KURED,
        BLOCKER_MIG_MANAGER_BUSY,

        BLOCKER_RUNNING_JOB,
        BLOCKER_SLINKY_JOB,
        BLOCKER_MARKED_POD,
        BLOCKER_ENDLESS_POD,
        BLOCKER_TERMINATING_POD,
        BLOCKER_STATIC_POD,
        BLOCKER_BARE_POD,
        BLOCKER_EMPTYDIR_DATA,
        BLOCKER_DISRUPTION_BUDGET,
        BLOCKER_EVICTION_REFUSED,
        BLOCKER_ENDED_POD,
        _BLOCKER_TYPE_MAX,
} BlockerType;

typedef struct Blocker {
        const char *code, *object, *message;
        Advice advice;
        BlockerType type;
        bool needs_person; /* as for its type, unless that depends on the object */
        usec_t ends;       /* of a job, at the latest and on the wall clock; 0 if that cannot be told */
} Blocker;

typedef LIST(Blocker) Blockers;

/* What an attempt does about a blocker that comes up after it has begun. */
typedef enum BlockerDuration {
        LASTS_UNKNOWN, /* it waits only if it has disturbed somebody already */
        LASTS_BRIEFLY, /* it waits */
        LASTS_LONG,    /* it backs out */
} BlockerDuration;

typedef struct BlockerTraits {
        const char *code;
        BlockerDuration duration;
        bool beyond_plan;         /* the service may find it where a plan does not */
        bool only_before_attempt; /* one that has begun goes on */
        bool ends_with_event;     /* so nothing is polled while it lasts */
        bool is_job;              /* it ends by itself, and WaitForJobs= bounds the wait */
        bool needs_closed_host;   /* it ends only once the host is closed, so every attempt waits for it closed */
        bool ends_in_drain;       /* an attempt that has to drain more widely can still wait for it */
        bool needs_person;        /* it does not end by itself */
        bool is_fault;            /* it may pass by itself, and needs a person if it lasts */
        bool forbids_reboot;      /* the guard checks it again, just before logind is asked */
        bool forbids_relief;      /* not even a pod that cannot start is evicted meanwhile */
        Advice advice;            /* how to lift it, unless that depends on the object */
        const char *summary;      /* if the object, message and advice are private, what others read instead */
} BlockerTraits;

const BlockerTraits *blocker_type_traits(BlockerType type);

static inline const BlockerTraits *blocker_traits(const Blocker *blocker) {
        return blocker_type_traits(blocker->type);
}

/* -EINVAL if there is no such code. */
int blocker_type_from_code(const char *code);

/* It has the code and the advice of its type. */
Blocker blocker_make(BlockerType type, const char *object, const char *message);
bool blocker_is_failure(const Blocker *blocker);
/* The first blocker of a type for an object stands, and is returned. */
Blocker *blockers_add(Arena *arena, Blockers *blockers, Blocker blocker);
/* Each once. */
Strings blockers_codes(Arena *arena, Blockers blockers);

/* Its message and its advice. */
Advice blocker_explain(Arena *arena, const Blocker *blocker);
/* For a reason or a result, which others can read too: marks that text of the blocker's as private, if it is. */
const char *blocker_quote(Arena *arena, const Blocker *blocker, const char *text);
/* Both of those at once. */
Advice blocker_explain_quoting(Arena *arena, const Blocker *blocker);
/* It loses its details if they are private. */
Blocker blocker_for_anybody(const Blocker *blocker);
