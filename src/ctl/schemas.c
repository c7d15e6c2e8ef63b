#include "ctl/schemas.h"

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

#define SELF Blocker
const Schema blocker_schema = SCHEMA(STRING(code), STRING(object), STRING(message), STRING(advice));
#undef SELF

#define SELF Warning
const Schema warning_schema = SCHEMA(STRING(code), STRING(message));
#undef SELF

#define SELF Rejection
const Schema rejected_schema = SCHEMA(STRING(version), STRING(reason));
#undef SELF

#define SELF PodPlan
static const Schema pod_plan_schema =
        SCHEMA(STRING(namespace), STRING(name), ENUM(action, pod_action_names), STRING(reason));
#undef SELF

#define SELF Stop
static const Schema stop_schema = SCHEMA(STRING(id), STRING(name));
#undef SELF

#define SELF Plan
const Schema plan_schema = SCHEMA(ENUM(remedy, remedy_names), BOOL(blocked), OBJECTS(pods, pod_plan_schema),
                                  STRINGS(units), STRINGS(modules), OBJECTS(blockers, blocker_schema), BOOL(upgrade),
                                  OBJECTS(containers, stop_schema), OBJECTS(processes, stop_schema));
#undef SELF

#define SELF User
static const Schema user_schema =
        SCHEMA(NUMBER(pid), STRING(comm), ENUM(use, use_names), STRING(path), STRING(pod_uid), STRING(container),
               STRING(machine), STRING(unit), BOOL(slurm), NUMBER(started), STRING(engine), STRING(container_name),
               BOOL(removed_when_stopped), BOOL(launched));
#undef SELF

#define SELF UserList
const Schema user_list_schema =
        SCHEMA(OBJECTS(users, user_schema), BOOL(complete), STRINGS(unreadable), STRING(unexplained));
#undef SELF
