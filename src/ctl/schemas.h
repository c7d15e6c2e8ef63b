#pragma once

/* What lockstepctl --json prints. A member's name here is part of the interface. */

#include "base/codec.h"
#include "core/diagnose/proof.h"
#include "core/plan/plan.h"
#include "core/repair/notice.h"
#include "core/repair/outlook.h"
#include "core/upgrade/bridge.h"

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
        bool upgrade, rollback;
        Stops containers, processes, jobs;
        Strings armed;
} PlanOutput;

extern const Schema plan_output_schema;

/* status */
typedef struct PendingOutput {
        const char *version;
        usec_t since; /* 0 if no upgrade is pending */
        usec_t too_young_until;
        const char *no_way_back;
} PendingOutput;

typedef struct RollbackOutput {
        const char *from, *to; /* `to` is NULL if none is due */
        const char *cause;
} RollbackOutput;

typedef struct SoakOutput {
        const char *version; /* NULL unless this host soaks */
        usec_t since, until;
} SoakOutput;

typedef struct BridgeOutput {
        BridgeStatus status;
        const char *failure;
        usec_t since; /* 0 unless jobs start only because of it */
        const char *nvidia_smi;
} BridgeOutput;

typedef struct RejectedOutput {
        const char *version, *reason;
        bool fleet;
} RejectedOutput;

typedef LIST(RejectedOutput) RejectedOutputs;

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
        RejectedOutputs rejected;
        Warnings warnings;
        Outlook outlook;
        const char *way_back;
        RollbackOutput rollback;
        SoakOutput soak;
        BridgeOutput bridge;
        const char *next;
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
        Strings warnings;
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

/* repair, retry, rollback and cancel */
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

/* Any command that fails. */
typedef struct FailureOutput {
        const char *error;
        uint64_t status; /* that it exits with */
} FailureOutput;

extern const Schema failure_output_schema;
