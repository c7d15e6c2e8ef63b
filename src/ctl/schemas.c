#include "ctl/schemas.h"
#include "core/diagnose/proof-schema.h"
#include "store/story.h"

DEFINE_NAMES(health_names, "ok", "warning", "error", "unknown");
DEFINE_NAMES(verify_result_names, "passed", "failed", "unknown");

#define SELF Versions
static const Schema versions_schema = SCHEMA(STRING(loaded), STRING(on_disk), STRING(libraries));
#undef SELF

#define SELF Finding
static const Schema finding_schema =
        SCHEMA(STRING(code), ENUM(severity, severity_names), STRING(message), STRING(advice));
#undef SELF

#define SELF Diagnosis
const Schema diagnosis_schema = SCHEMA(ENUM(verdict, verdict_names), ENUM(remedy, remedy_names),
                                       OBJECT(versions, versions_schema), OBJECTS(findings, finding_schema));
#undef SELF

#define SELF VerifyOutput
const Schema verify_output_schema =
        SCHEMA(ENUM(result, verify_result_names), STRING(message), STRING(cause), OBJECTS(gpus, gpu_proof_schema));
#undef SELF

#define SELF Warning
static const Schema warning_schema = SCHEMA(STRING(code), STRING(message));
#undef SELF

#define SELF RejectedOutput
static const Schema rejected_schema = SCHEMA(STRING(version), STRING(reason), BOOL(fleet));
#undef SELF

#define SELF PodPlan
static const Schema pod_plan_schema =
        SCHEMA(STRING(namespace), STRING(name), ENUM(action, pod_action_names), STRING(reason));
#undef SELF

#define SELF Stop
static const Schema stop_schema = SCHEMA(STRING(id), STRING(name));
#undef SELF

#define SELF PlanOutput
const Schema plan_output_schema = SCHEMA(ENUM(remedy, remedy_names), BOOL(blocked), OBJECTS(pods, pod_plan_schema),
                                         STRINGS(units), STRINGS(modules), OBJECTS(blockers, blocker_schema),
                                         BOOL(upgrade), BOOL(rollback), OBJECTS(containers, stop_schema),
                                         OBJECTS(processes, stop_schema), STRINGS(armed), OBJECTS(jobs, stop_schema));
#undef SELF

#define SELF User
static const Schema user_schema =
        SCHEMA(NUMBER(pid), STRING(comm), ENUM(use, use_names), STRING(path), STRING(pod_uid), STRING(container),
               STRING(machine), STRING(unit), BOOL(slurm), NUMBER(started), STRING(engine), STRING(container_name),
               BOOL(removed_when_stopped), BOOL(launched), STRING(container_owner), STRING(container_unit));
#undef SELF

#define SELF UserList
const Schema user_list_schema =
        SCHEMA(OBJECTS(users, user_schema), BOOL(complete), STRINGS(unreadable), STRING(unexplained));
#undef SELF

#define SELF PendingOutput
static const Schema pending_output_schema =
        SCHEMA(STRING(version), NUMBER(since), NUMBER(too_young_until), STRING(no_way_back));
#undef SELF

#define SELF RollbackOutput
static const Schema rollback_output_schema = SCHEMA(STRING(from), STRING(to), STRING(cause));
#undef SELF

#define SELF SoakOutput
static const Schema soak_output_schema = SCHEMA(STRING(version), NUMBER(since), NUMBER(until));
#undef SELF

#define SELF BridgeOutput
static const Schema bridge_output_schema =
        SCHEMA(ENUM(status, bridge_status_names), STRING(failure), NUMBER(since), STRING(nvidia_smi));
#undef SELF

#define SELF LastRepair
static const Schema last_repair_schema = SCHEMA(STRING(id), STRING(result), STRING(message), NUMBER(time));
#undef SELF

#define SELF StatusOutput
static const Schema status_output_schema =
        SCHEMA(ENUM(verdict, verdict_names), ENUM(remedy, remedy_names), OBJECT(versions, versions_schema),
               OBJECTS(findings, finding_schema), STRING(state), NUMBER(since), STRING(reason), STRING(repair),
               BOOL(paused), STRING(pause_reason), NUMBER(next_window), OBJECT(pending, pending_output_schema),
               OBJECT(last_repair, last_repair_schema), OBJECTS(blockers, blocker_schema), STRINGS(armed),
               STRINGS(to_start), OBJECTS(rejected, rejected_schema), OBJECTS(warnings, warning_schema),
               ENUM(outlook, outlook_names), STRING(way_back), OBJECT(rollback, rollback_output_schema),
               OBJECT(soak, soak_output_schema), OBJECT(bridge, bridge_output_schema), STRING(next));
#undef SELF

#define SELF PastRepair
static const Schema past_repair_schema =
        SCHEMA(STRING(id), NUMBER(time), STRING(result), STRING(message), STRING(cause), STRING(remedy), STRING(from),
               STRING(to), NUMBER(pods_moved), STRINGS(pods));
#undef SELF

#define SELF HistoryOutput
static const Schema history_output_schema = SCHEMA(OBJECTS(repairs, past_repair_schema));
#undef SELF

#define SELF ConfigRow
static const Schema config_row_schema = SCHEMA(STRING(section), STRING(key), STRING(value), STRING(source));
#undef SELF

#define SELF ConfigOutput
const Schema config_output_schema = SCHEMA(OBJECTS(settings, config_row_schema), STRINGS(warnings));
#undef SELF

#define SELF DoctorCheck
static const Schema doctor_check_schema =
        SCHEMA(STRING(name), ENUM(status, health_names), STRING(message), STRING(fix));
#undef SELF

#define SELF DoctorOutput
const Schema doctor_output_schema = SCHEMA(OBJECTS(checks, doctor_check_schema));
#undef SELF

#define SELF AttemptOutput
const Schema attempt_output_schema = SCHEMA(STRING(repair), STRING(result), STRING(message), STRINGS(armed));
#undef SELF

#define SELF ReportOutput
const Schema report_output_schema = SCHEMA(STRING(file));
#undef SELF

#define SELF FailureOutput
const Schema failure_output_schema = SCHEMA(STRING(error), NUMBER(status));
#undef SELF

#define SELF MessageOutput
const Schema message_output_schema = SCHEMA(STRING(message));
#undef SELF

/* The codec has no field for a time in seconds, an object that may be null, or a map. The functions below set those
 * after it has run. A member that is replaced keeps its place in the object. */

Json *status_output_encode(const StatusOutput *status) {
        Json *json = codec_encode(&status_output_schema, status);

        json_set_time(json, "since", status->since);
        json_set_time(json, "next_window", status->next_window);

        json_set_time(json_member(json, "pending"), "since", status->pending.since);
        json_set_time(json_member(json, "pending"), "too_young_until", status->pending.too_young_until);
        if (status->pending.since == 0)
                json_set(json, "pending", NULL);

        json_set_time(json_member(json, "soak"), "since", status->soak.since);
        json_set_time(json_member(json, "soak"), "until", status->soak.until);
        if (!status->soak.version)
                json_set(json, "soak", NULL);

        json_set_time(json_member(json, "bridge"), "since", status->bridge.since);

        if (!status->rollback.to)
                json_set(json, "rollback", NULL);

        if (status->last_repair.id)
                json_set_time(json_member(json, "last_repair"), "time", status->last_repair.time);
        else
                json_set(json, "last_repair", NULL);

        return json;
}

static Json *encode_durations(Arena *arena, const PastRepair *repair) {
        Json *map = must(json_object_new_object());

        FOREACH(duration, repair->durations) {
                double seconds = (double) duration->length / USEC_PER_SEC;
                const char *text = arena_printf(arena, "%.3f", seconds);

                json_set(map, duration->state, must(json_object_new_double_s(seconds, text)));
        }
        return map;
}

Json *history_output_encode(Arena *arena, const HistoryOutput *history) {
        Json *json = codec_encode(&history_output_schema, history);
        JsonList items = json_items(arena, json, "repairs");

        assert(items.n == history->repairs.n);
        for (size_t i = 0; i < items.n; i++) {
                const PastRepair *repair = &history->repairs.items[i];

                json_set_time(items.items[i], "time", repair->time);
                json_set(items.items[i], "seconds", encode_durations(arena, repair));
        }
        return json;
}
