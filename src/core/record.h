#pragma once

/* All that the service remembers. It is on disk before anything that it describes is done. */

#include "core/diagnosis.h"

typedef enum State {
        STATE_IDLE,
        STATE_WAITING,
        STATE_DRAINING,
        STATE_QUIESCING,
        STATE_RELOADING,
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
} UndoKind;

extern const Names state_names, result_names, undo_kind_names;

typedef struct Undo {
        UndoKind kind;
        const char *target;
        /* A label or annotation is put back only while it still has our value. A service with a previous state was
         * found stopped. */
        const char *previous, *ours;
} Undo;

typedef LIST(Undo) Undos;

/* What an administrator allows for one repair. */
typedef struct Options {
        bool disable_eviction, evict_bare_pods, delete_empty_dir_data, evict_jobs;
        bool budgets_spent; /* no option, and not stored: our own evictions have used the budgets up */
} Options;

/* From leaving `waiting` until all is put back. */
typedef struct Attempt {
        const char *id;
        Remedy remedy;
        const char *from, *target;
        uint64_t gpus;   /* that validation has to find */
        Strings modules; /* that were loaded, in the order of unloading */

        const char *node_uid; /* NULL if the attempt does not involve a cluster */
        const char *slot_name, *slot_uid;
        bool cordon_seen;
        bool counted;

        /* Work handed to the transient unit, which reads it here. */
        const char *order;
        Remedy order_remedy;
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
        const char *setback; /* why the last step or attempt did not succeed */
        uint64_t setbacks;
        usec_t not_before; /* uptime */
} Repair;

typedef struct Ending {
        uint64_t serial;
        const char *id;
        Result result;
        const char *message;
        usec_t time;
} Ending;

typedef struct Record {
        State state;
        usec_t since; /* wall clock, for people */
        const char *boot_id;
        usec_t entered; /* uptime in that boot, for deadlines: the wall clock can jump */

        Repair repair;
        Attempt attempt;
        Undos undo;
        Ending last;

        const char *attempts_target;
        uint64_t attempts; /* at that version, that disturbed anybody */

        bool paused;
        const char *pause_reason;
        usec_t paused_until; /* wall clock; 0 for good */

        uint64_t gpus_offered;     /* by the Node, while the driver was healthy */
        const char *request_taken; /* the annotation, until it is gone from the Node */
} Record;

/* In place of a record that cannot be read. */
Record record_after_loss(const char *id, const char *cause, usec_t now);

const Undo *undo_find(const Record *record, UndoKind kind, const char *target);
/* The latest of its kind. */
const Undo *undo_last(const Record *record, UndoKind kind);
/* The first entry for a target stands: it has the value from before we came. */
void undo_add(Arena *arena, Record *record, Undo undo);
/* With no target, all of that kind. */
void undo_drop(Arena *arena, Record *record, UndoKind kind, const char *target);
