#pragma once

/* All that the service remembers. It is on disk before anything that it describes is done. */

#include "core/diagnose/diagnosis.h"

typedef enum State {
        STATE_IDLE,
        STATE_WAITING,
        STATE_DRAINING,
        STATE_QUIESCING,
        STATE_UPGRADING,
        STATE_RELOADING,
        STATE_REBOOTING,
        STATE_VALIDATING,
        STATE_RESTORING,
        STATE_FAILED,
} State;

typedef enum Result {
        RESULT_NONE,
        RESULT_REPAIRED,
        RESULT_NOT_NEEDED,
        RESULT_NOT_POSSIBLE,
        RESULT_BACKED_OUT,
        RESULT_CANCELLED,
        RESULT_FAILED,
} Result;

typedef enum UndoKind {
        UNDO_CORDON,
        UNDO_ANNOTATION,
        UNDO_LABEL,
        UNDO_SERVICE, /* the driver's own, which validation needs running */
        UNDO_UNIT,
        UNDO_DAEMON_SET, /* the target is its UID: its pods here are to be recreated */
        UNDO_POD,        /* the target is the UID of a pod that is to be recreated */
        UNDO_CONTAINER,  /* the target is "ENGINE:ID", and `previous` its name */
        UNDO_HOOKS,      /* the target is the phase */
} UndoKind;

/* What an order does. */
typedef enum OperationType {
        OPERATION_NONE,
        OPERATION_REFRESH,
        OPERATION_LOAD,
        OPERATION_RELOAD,
        OPERATION_REBOOT,
        OPERATION_INITRAMFS,
        OPERATION_UPGRADE
} OperationType;

extern const Names state_names, result_names, undo_kind_names, operation_names;

typedef struct Undo {
        UndoKind kind;
        const char *target;
        /* A label or annotation is put back only while it still has our value. A service with a previous state was
         * found stopped. */
        const char *previous, *ours;
        /* A unit or container that was started on a driver that does not work, and may die of that at any time. */
        bool started;
} Undo;

typedef LIST(Undo) Undos;

/* What an administrator allows for one repair. */
typedef struct Options {
        bool disable_eviction, evict_bare_pods, delete_empty_dir_data, evict_jobs;
        bool now, reboot, stop_users;
        /* The handles of those that --stop-users was meant for. A job that starts later was never asked about. */
        bool users_listed;
        Strings users;

        /* No options, and not stored: what a plan has to know of the repair so far. */
        bool upgrade;
        bool budgets_spent; /* by our own evictions */
        bool reboot_spent;
} Options;

/* From leaving `waiting` until all is put back. */
typedef struct Attempt {
        const char *id;
        Remedy remedy;
        const char *from, *target;
        bool upgrade;        /* the gated packages are still to be installed */
        uint64_t gpus;       /* that validation has to find */
        uint64_t partitions; /* likewise, if something is to restore them */
        Strings modules;     /* that were loaded, in the order of unloading */

        const char *node_uid; /* NULL if the attempt does not involve a cluster */
        const char *slot_name, *slot_uid;
        bool cordon_seen;
        bool counted;
        bool drained;   /* by the hooks */
        bool lingering; /* it waits for jobs or a window, to which DrainTimeout= does not apply */
        bool reboot_asked;

        /* Work handed to the transient unit, which reads it here. */
        const char *order;
        OperationType task;
        uint64_t orders;

        bool lost;        /* its record was: what it changed has to be read from the Node */
        bool taken_apart; /* there is no backing out any more */
        bool recreation_planned;
        Result ending; /* what `restoring` leads to */
} Attempt;

typedef struct Repair {
        const char *id; /* NULL if there is none */
        bool requested;
        bool cancel, retry; /* asked for, and not acted on yet */
        Options options;
        bool pinned;         /* the module would not unload */
        const char *setback; /* why the last step or attempt did not succeed */
        uint64_t setbacks;
        usec_t not_before; /* uptime */
} Repair;

typedef struct StateTime {
        State state;
        usec_t length;
} StateTime;

typedef struct Moved {
        const char *uid, *name;
} Moved;

/* What an attempt and the wait before it came to, for the history. */
typedef struct Statistics {
        const char *cause;
        Remedy remedy;
        const char *from, *to;
        LIST(Moved) pods;
        LIST(StateTime) stays;
} Statistics;

typedef struct RepairResult {
        uint64_t serial;
        const char *id;
        Result result;
        const char *message;
        usec_t time;
        Statistics tally;
} RepairResult;

/* A version that the gate does not install. */
typedef struct Rejection {
        const char *version, *reason;
        bool by_request; /* otherwise it ends if that version passes validation after all */
} Rejection;

typedef LIST(Rejection) Rejections;

/* Kept from one decision to the next, but not worth a write to the disk. All zeroes is always safe. */
typedef struct Memo {
        bool held_up;    /* others may have been waiting for the same thing */
        bool queued;     /* nothing but a slot was missing */
        bool put_off;    /* an order of this state was */
        usec_t claim_at; /* uptime */
        size_t slots_seen;
        usec_t pinned_since; /* uptime */
        usec_t doubt_since;  /* uptime of the first in a row of probes whose result may pass by itself */
} Memo;

typedef struct Record {
        State state;
        usec_t since; /* wall clock, for people */
        const char *boot_id;
        usec_t entered; /* uptime in that boot, for deadlines: the wall clock can jump */

        Repair repair;
        Attempt attempt;
        Undos undo;
        Statistics tally;
        RepairResult last;

        const char *attempts_target;
        uint64_t attempts; /* at that version, that disturbed anybody */

        /* The last reboot that was asked for. It has been spent once the boot ID is another. */
        const char *reboot_target, *reboot_boot_id;
        bool reboot_was_required; /* by the system, which has not stopped asking since */

        bool fenced;       /* a cordon of Fence= may be on the Node */
        bool fence_lifted; /* by a cancel or an uncordon, until the driver works again */

        bool paused;
        const char *pause_reason;
        usec_t paused_until; /* wall clock; 0 for good */

        uint64_t gpus_offered;     /* by the Node, while the driver was healthy */
        uint64_t gpus_working;     /* by nvidia-smi, likewise */
        const char *request_taken; /* the annotation, until it is gone from the Node */

        Rejections rejections;
        const char *installed; /* the libraries' version at the last verdict, to notice a person going back */

        Memo memo;
} Record;

/* In place of a record that cannot be read. */
Record record_after_loss(const char *id, const char *cause, usec_t now);

const Undo *undo_find(const Record *record, UndoKind kind, const char *target);
/* The latest of its kind. */
const Undo *undo_last(const Record *record, UndoKind kind);
/* The first entry for a target stands: it has the value from before we came. */
void undo_add(Arena *arena, Record *record, Undo undo);
/* Gives the entry with that kind and target a new value, in its place. */
void undo_replace(Arena *arena, Record *record, Undo undo);
/* What has to be started on the host, or NULL if the entry is for something else. */
const char *undo_name(Arena *arena, const Undo *undo);
/* With no target, all of that kind. */
void undo_drop(Arena *arena, Record *record, UndoKind kind, const char *target);
