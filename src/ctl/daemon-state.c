#include "ctl/daemon-state.h"
#include "base/log.h"
#include "core/diagnose/bridge.h"

#define WITHOUT_DAEMON "`lockstepctl check` works without it."

static int open_bus(sd_bus **ret) {
        _cleanup_bus_ sd_bus *bus = NULL;

        int r = sd_bus_open_system(&bus);
        if (r < 0)
                return r;

        r = sd_bus_set_allow_interactive_authorization(bus, isatty(STDIN_FILENO));
        if (r < 0)
                return r;

        *ret = TAKE_PTR(bus);
        return 0;
}

int daemon_connect(sd_bus **ret) {
        int r = open_bus(ret);
        if (r < 0)
                return log_error(r, "Cannot reach the service, since the system bus is not there: %s. " WITHOUT_DAEMON,
                                 strerror(-r));
        return 0;
}

int daemon_log_failure(int r, const sd_bus_error *error) {
        if (matches(error->name, SD_BUS_ERROR_SERVICE_UNKNOWN " " SD_BUS_ERROR_NAME_HAS_NO_OWNER))
                return log_error(r, "The service is not running. " WITHOUT_DAEMON
                                    " To start it: systemctl start gpu-lockstep");
        if (matches(error->name, SD_BUS_ERROR_ACCESS_DENIED " " SD_BUS_ERROR_INTERACTIVE_AUTHORIZATION_REQUIRED))
                return log_error(r, "%s Try it with sudo.", error->message);
        return log_error(r, "%s", or_else(error->message, strerror(-r)));
}

int daemon_ask(sd_bus *bus, const char *method, sd_bus_message **ret) {
        _cleanup_bus_error_ sd_bus_error error = SD_BUS_ERROR_NULL;
        _cleanup_message_ sd_bus_message *call = NULL;

        int r = sd_bus_message_new_method_call(bus, &call, LOCKSTEP_MANAGER, method);
        if (r < 0)
                return daemon_log_failure(r, &error);

        r = sd_bus_call(bus, call, DAEMON_CALL_TIMEOUT, &error, ret);
        if (r < 0)
                return daemon_log_failure(r, &error);
        return 0;
}

static const char *copy_or_null(Arena *arena, const char *text) {
        return arena_strdup(arena, or_else(text, NULL));
}

/* A name that this version does not know becomes the enum's first value. */
static unsigned enum_value(const Names *names, const char *name) {
        return (unsigned) MAX(value_of(names, name), 0);
}

/* Reads one item of an array. Returns 0 at the array's end. */
typedef int (*ItemReader)(Arena *arena, sd_bus_message *message, DaemonState *s);

static int read_finding(Arena *arena, sd_bus_message *message, DaemonState *s) {
        const char *code, *severity, *text, *advice;

        int r = sd_bus_message_read(message, "(ssss)", &code, &severity, &text, &advice);
        if (r <= 0)
                return r;

        Finding finding = {
                .code = arena_strdup(arena, code),
                .severity = enum_value(&severity_names, severity),
                .message = arena_strdup(arena, text),
                .advice = arena_strdup(arena, advice),
        };
        APPEND(arena, s->diagnosis.findings, finding);
        return 1;
}

static int read_blocker(Arena *arena, sd_bus_message *message, DaemonState *s) {
        const char *code, *object, *text, *advice;

        int r = sd_bus_message_read(message, "(ssss)", &code, &object, &text, &advice);
        if (r <= 0)
                return r;

        Blocker blocker = {
                .code = arena_strdup(arena, code),
                .object = arena_strdup(arena, object),
                .message = arena_strdup(arena, text),
                .advice = arena_strdup(arena, advice),
        };
        APPEND(arena, s->blockers, blocker);
        return 1;
}

static int read_warning(Arena *arena, sd_bus_message *message, DaemonState *s) {
        const char *code, *text;

        int r = sd_bus_message_read(message, "(ss)", &code, &text);
        if (r <= 0)
                return r;

        APPEND(arena, s->warnings, { .code = copy_or_null(arena, code), .message = copy_or_null(arena, text) });
        return 1;
}

static int read_rejection(Arena *arena, sd_bus_message *message, DaemonState *s) {
        const char *version, *reason;

        int r = sd_bus_message_read(message, "(ss)", &version, &reason);
        if (r <= 0)
                return r;

        APPEND(arena, s->rejections,
               { .version = copy_or_null(arena, version), .reason = copy_or_null(arena, reason) });
        return 1;
}

static int read_array(Arena *arena, sd_bus_message *message, const char *contents, ItemReader read_item,
                      DaemonState *s) {
        int r = sd_bus_message_enter_container(message, 'a', contents);
        if (r < 0)
                return r;

        do {
                r = read_item(arena, message, s);
                if (r < 0)
                        return r;
        } while (r > 0);

        return sd_bus_message_exit_container(message);
}

static int read_strings(Arena *arena, sd_bus_message *message, Strings *list) {
        int r = bus_read_strings(arena, message, list);
        if (r < 0)
                return r;

        /* They have to outlive the message. */
        FOREACH(text, *list)
                *text = arena_strdup(arena, *text);
        return 0;
}

static int read_last_repair(Arena *arena, sd_bus_message *message, LastRepair *last) {
        const char *id, *result, *text;

        int r = sd_bus_message_read(message, "(ssst)", &id, &result, &text, &last->time);
        if (r < 0)
                return r;

        last->id = copy_or_null(arena, id);
        last->result = copy_or_null(arena, result);
        last->message = copy_or_null(arena, text);
        return 0;
}

static int read_text(Arena *arena, sd_bus_message *message, const char *name, DaemonState *s) {
        const struct {
                const char *name;
                const char **target;
        } fields[] = {
                { "State", &s->state },
                { "Reason", &s->reason },
                { "Next", &s->next },
                { "RepairId", &s->repair_id },
                { "PauseReason", &s->pause_reason },
                { "Window", &s->window },
                { "PendingVersion", &s->pending.version },
                { "LoadedVersion", &s->diagnosis.versions.loaded },
                { "DiskVersion", &s->diagnosis.versions.on_disk },
                { "LibraryVersion", &s->diagnosis.versions.libraries },
                { "NoWayBackReason", &s->pending.no_way_back },
                { "WayBackVersion", &s->way_back },
                { "RollbackFromVersion", &s->rollback.from },
                { "RollbackToVersion", &s->rollback.to },
                { "RollbackCause", &s->rollback.cause },
                { "SoakVersion", &s->soak.version },
                { "BridgeFailure", &s->bridge.failure },
        };
        const char *text;

        int r = sd_bus_message_read(message, "s", &text);
        if (r < 0)
                return r;

        FOREACH_ELEMENT(field, fields)
                if (streq(name, field->name))
                        *field->target = copy_or_null(arena, text);

        if (streq(name, "Verdict"))
                s->diagnosis.verdict = enum_value(&verdict_names, text);
        else if (streq(name, "Remedy"))
                s->diagnosis.remedy = enum_value(&remedy_names, text);
        else if (streq(name, "Outlook"))
                s->outlook = enum_value(&outlook_names, text);
        else if (streq(name, "Bridge"))
                s->bridge.status = enum_value(&bridge_status_names, text);
        return 0;
}

static int read_time(sd_bus_message *message, const char *name, DaemonState *s) {
        const struct {
                const char *name;
                usec_t *target;
        } fields[] = {
                { "StateChangeTimestamp", &s->since },     { "NextWindowTimestamp", &s->window_opens },
                { "PendingTimestamp", &s->pending.since }, { "TooYoungUntilTimestamp", &s->pending.too_young_until },
                { "SoakStartTimestamp", &s->soak.since },  { "SoakEndTimestamp", &s->soak.until },
                { "BridgedTimestamp", &s->bridge.since },
        };

        FOREACH_ELEMENT(field, fields)
                if (streq(name, field->name))
                        return sd_bus_message_read(message, "t", field->target);
        return sd_bus_message_skip(message, "t");
}

static int read_value(Arena *arena, sd_bus_message *message, const char *name, const char *signature, DaemonState *s) {
        if (streq(signature, "s"))
                return read_text(arena, message, name, s);
        if (streq(signature, "t"))
                return read_time(message, name, s);
        if (streq(name, "Findings"))
                return read_array(arena, message, "(ssss)", read_finding, s);
        if (streq(name, "Blockers"))
                return read_array(arena, message, "(ssss)", read_blocker, s);
        if (streq(name, "Warnings"))
                return read_array(arena, message, "(ss)", read_warning, s);
        if (streq(name, "RejectedVersions"))
                return read_array(arena, message, "(ss)", read_rejection, s);
        if (streq(name, "ArmedOptions"))
                return read_strings(arena, message, &s->armed);
        if (streq(name, "ToStart"))
                return read_strings(arena, message, &s->to_start);
        if (streq(name, "FleetRejectedVersions"))
                return read_strings(arena, message, &s->fleet_rejections);
        if (streq(name, "LastRepair"))
                return read_last_repair(arena, message, &s->last);
        return sd_bus_message_skip(message, signature);
}

/* An ItemReader for the reply to GetAll. */
static int read_property(Arena *arena, sd_bus_message *message, DaemonState *s) {
        const char *name, *signature;

        int r = sd_bus_message_enter_container(message, 'e', "sv");
        if (r <= 0)
                return r;

        r = sd_bus_message_read(message, "s", &name);
        if (r < 0)
                return r;

        r = sd_bus_message_peek_type(message, NULL, &signature);
        if (r < 0)
                return r;

        r = sd_bus_message_enter_container(message, 'v', signature);
        if (r < 0)
                return r;

        r = read_value(arena, message, name, signature, s);
        if (r < 0)
                return r;

        r = sd_bus_message_exit_container(message); /* the variant */
        if (r < 0)
                return r;

        r = sd_bus_message_exit_container(message); /* the entry */
        if (r < 0)
                return r;
        return 1;
}

/* Only root gets them in the properties. Whoever lacks polkit's grant goes without, and is asked for no password. */
static int read_details(Arena *arena, sd_bus *bus, DaemonState *s) {
        _cleanup_message_ sd_bus_message *call = NULL;
        _cleanup_message_ sd_bus_message *reply = NULL;
        const char *reason, *last_message, *rollback_cause;

        int r = sd_bus_message_new_method_call(bus, &call, LOCKSTEP_MANAGER, "GetDetails");
        if (r < 0)
                return r;

        r = sd_bus_message_set_allow_interactive_authorization(call, false);
        if (r < 0)
                return r;

        if (sd_bus_call(bus, call, 0, NULL, &reply) < 0)
                return 0;

        r = sd_bus_message_read(reply, "sss", &reason, &last_message, &rollback_cause);
        if (r < 0)
                return r;

        s->reason = arena_strdup(arena, or_else(reason, NULL));
        s->last.message = arena_strdup(arena, or_else(last_message, s->last.message));
        s->rollback.cause = arena_strdup(arena, or_else(rollback_cause, NULL));
        s->blockers = (Blockers){};
        return read_array(arena, reply, "(ssss)", read_blocker, s);
}

int daemon_state_read(Arena *arena, sd_bus *bus, DaemonState *ret, sd_bus_error *error) {
        _cleanup_message_ sd_bus_message *reply = NULL;
        DaemonState state = {};

        /* In one call, so that all of it is from one moment. */
        int r = sd_bus_call_method(bus, LOCKSTEP_BUS_NAME, LOCKSTEP_BUS_PATH, "org.freedesktop.DBus.Properties",
                                   "GetAll", error, &reply, "s", LOCKSTEP_BUS_NAME);
        if (r < 0)
                return r;

        r = read_array(arena, reply, "{sv}", read_property, &state);
        if (r < 0)
                return r;

        if (geteuid() != 0) {
                r = read_details(arena, bus, &state);
                if (r < 0)
                        return r;
        }

        FOREACH(rejection, state.rejections)
                rejection->fleet = strings_contain(state.fleet_rejections, rejection->version);

        if (state.bridge.status == BRIDGE_UP)
                state.bridge.nvidia_smi = BRIDGE_SMI;

        *ret = state;
        return 0;
}

int daemon_connect_and_read(Arena *arena, sd_bus **ret_bus, DaemonState *ret_state) {
        _cleanup_bus_ sd_bus *bus = NULL;
        _cleanup_bus_error_ sd_bus_error error = SD_BUS_ERROR_NULL;

        int r = daemon_connect(&bus);
        if (r < 0)
                return r;

        r = daemon_state_read(arena, bus, ret_state, &error);
        if (r < 0)
                return daemon_log_failure(r, &error);

        *ret_bus = TAKE_PTR(bus);
        return 0;
}
