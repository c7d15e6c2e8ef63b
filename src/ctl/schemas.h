#pragma once

/* What lockstepctl --json prints. A member's name here is part of the interface. */

#include "base/codec.h"
#include "core/diagnose/proof.h"
#include "core/plan/plan.h"
#include "core/repair/notice.h"

/* check */
extern const Schema diagnosis_schema;

/* users */
typedef struct UserList {
        LIST(User) users;
        bool complete;
        Strings unreadable;
        const char *unexplained; /* a module with references that no process explains */
} UserList;

extern const Schema user_list_schema;

/* verify */
typedef enum VerifyResult { VERIFY_PASSED, VERIFY_FAILED, VERIFY_UNKNOWN } VerifyResult;

extern const Names verify_result_names;

typedef struct VerifyOutput {
        VerifyResult result;
        const char *message;
        Proof gpus;
        const char *cause; /* from the diagnosis, if that has found one */
} VerifyOutput;

extern const Schema verify_output_schema;

/* plan */
typedef struct PlanOutput {
        Remedy remedy;
        bool blocked;
        LIST(PodPlan) pods;
        Strings units, modules;
        Blockers blockers;
        bool upgrade;
        Stops containers, processes;
        Strings armed;
} PlanOutput;

extern const Schema plan_output_schema;

/* status */
typedef struct PendingOutput {
        const char *version;
        usec_t since; /* 0 if no upgrade is pending */
} PendingOutput;

typedef struct LastRepair {
        const char *id; /* NULL if there has been no repair */
        const char *result, *message;
        usec_t time;
} LastRepair;

typedef struct StatusOutput {
        Verdict verdict;
        Remedy remedy;
        Versions versions;
        LIST(Finding) findings;
        const char *state;
        usec_t since;
        const char *reason, *repair;
        bool paused;
        const char *pause_reason;
        usec_t next_window;
        PendingOutput pending;
        LastRepair last_repair;
        Blockers blockers;
        Strings armed, to_start;
        Rejections rejected;
        Warnings warnings;
} StatusOutput;

Json *status_output_encode(const StatusOutput *status);

/* history. Names stay text, since the service may be of another version than this program. */
typedef struct StateDuration {
        const char *state;
        usec_t length;
} StateDuration;

typedef struct PastRepair {
        const char *id;
        usec_t time;
        const char *result, *message, *cause, *remedy, *from, *to;
        uint64_t pods_moved;
        Strings pods;                  /* the first of them */
        LIST(StateDuration) durations; /* "seconds" in JSON */
} PastRepair;

typedef struct HistoryOutput {
        LIST(PastRepair) repairs;
} HistoryOutput;

Json *history_output_encode(Arena *arena, const HistoryOutput *history);

/* config */
typedef struct ConfigRow {
        const char *section, *key, *value, *source;
} ConfigRow;

typedef struct ConfigOutput {
        LIST(ConfigRow) settings;
} ConfigOutput;

extern const Schema config_output_schema;

/* doctor */
typedef enum Health { HEALTH_OK, HEALTH_WARNING, HEALTH_ERROR, HEALTH_UNKNOWN } Health;

extern const Names health_names;

typedef struct DoctorCheck {
        const char *name;
        Health status;
        const char *message, *fix;
} DoctorCheck;

typedef struct DoctorOutput {
        LIST(DoctorCheck) checks;
} DoctorOutput;

extern const Schema doctor_output_schema;

/* fleet */
typedef enum FleetState {
        FLEET_IDLE,
        FLEET_WAITING,
        FLEET_RUNNING,
        FLEET_PAUSED,
        FLEET_HALTED,
        FLEET_MISCONFIGURED,
        FLEET_NOT_ENROLLED,
} FleetState;

extern const Names fleet_state_names;

typedef struct FleetNode {
        const char *name, *pool, *verdict, *state, *slot;
        bool cordoned, ready;
        const char *reason;
} FleetNode;

typedef struct FleetOutput {
        FleetState rollout;
        const char *reason;
        LIST(FleetNode) nodes;
} FleetOutput;

extern const Schema fleet_output_schema;

/* repair, retry and cancel */
typedef struct AttemptOutput {
        const char *repair;           /* its ID */
        const char *result, *message; /* NULL unless it was seen to end */
        Strings armed;
} AttemptOutput;

extern const Schema attempt_output_schema;

/* report */
typedef struct ReportOutput {
        const char *file;
} ReportOutput;

extern const Schema report_output_schema;

/* Commands that only confirm a request. */
typedef struct MessageOutput {
        const char *message;
} MessageOutput;

extern const Schema message_output_schema;
