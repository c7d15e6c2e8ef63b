#include "ctl/daemon-state.h"
#include "base/log.h"

#define WITHOUT_DAEMON "lockstepctl check works without it."

int daemon_connect(sd_bus **ret) {
        int r = sd_bus_open_system(ret);
        if (r >= 0)
                r = sd_bus_set_allow_interactive_authorization(*ret, isatty(STDIN_FILENO));

        return r < 0 ? log_error(r, "Cannot reach the service, for want of the system bus: %s. " WITHOUT_DAEMON,
                                 strerror(-r)) :
                       0;
}

int daemon_log_failure(int r, const sd_bus_error *error) {
        if (matches(error->name, SD_BUS_ERROR_SERVICE_UNKNOWN " " SD_BUS_ERROR_NAME_HAS_NO_OWNER))
                return log_error(
                        r, "The service is not running. Start it with: systemctl start gpu-lockstep. " WITHOUT_DAEMON);
        if (matches(error->name, SD_BUS_ERROR_ACCESS_DENIED " " SD_BUS_ERROR_INTERACTIVE_AUTHORIZATION_REQUIRED))
                return log_error(r, "%s Try it with sudo.", error->message);
        return log_error(r, "%s", or_else(error->message, strerror(-r)));
}

int daemon_ask(sd_bus *bus, const char *method, sd_bus_message **ret) {
        _cleanup_bus_error_ sd_bus_error error = SD_BUS_ERROR_NULL;
        _cleanup_message_ sd_bus_message *call = NULL;

        int r = sd_bus_message_new_method_call(bus, &call, LOCKSTEP_MANAGER, method);
        if (r >= 0)
                r = sd_bus_call(bus, call, CALL_PATIENCE, &error, ret);
        return r < 0 ? daemon_log_failure(r, &error) : 0;
}

static const char *own(Arena *arena, const char *text) {
        return arena_strdup(arena, or_else(text, NULL));
}

static unsigned enum_value(const Names *names, const char *name) {
        return (unsigned) MAX(value_of(names, name), 0);
}

static int read_entries(Arena *arena, sd_bus_message *message, bool findings, DaemonState *s) {
        const char *text[4];

        int r = sd_bus_message_enter_container(message, 'a', "(ssss)");
        while (r >= 0 && (r = sd_bus_message_read(message, "(ssss)", text, text + 1, text + 2, text + 3)) > 0) {
                FOREACH_ELEMENT(t, text)
                        *t = arena_strdup(arena, *t);

                if (findings)
                        APPEND(arena, s->diagnosis.findings,
                               { text[0], enum_value(&severity_names, text[1]), text[2], text[3] });
                else
                        APPEND(arena, s->blockers, { text[0], text[1], text[2], text[3] });
        }
        return r < 0 ? r : sd_bus_message_exit_container(message);
}

static int read_pairs(Arena *arena, sd_bus_message *message, bool warnings, DaemonState *s) {
        const char *first, *second;

        int r = sd_bus_message_enter_container(message, 'a', "(ss)");
        while (r >= 0 && (r = sd_bus_message_read(message, "(ss)", &first, &second)) > 0)
                if (warnings)
                        APPEND(arena, s->warnings, { own(arena, first), own(arena, second) });
                else
                        APPEND(arena, s->rejections, { own(arena, first), .reason = own(arena, second) });
        return r < 0 ? r : sd_bus_message_exit_container(message);
}

static int read_strings(Arena *arena, sd_bus_message *message, Strings *list) {
        int r = bus_read_strings(arena, message, list);

        FOREACH(text, *list)
                *text = arena_strdup(arena, *text);
        return r;
}

static void take_text(const char *name, const char *text, DaemonState *s) {
        const struct {
                const char *name, **field;
        } fields[] = {
                { "State", &s->state },
                { "Reason", &s->reason },
                { "RepairId", &s->repair_id },
                { "PauseReason", &s->pause_reason },
                { "Window", &s->window },
                { "PendingVersion", &s->pending_version },
                { "LoadedVersion", &s->diagnosis.versions.loaded },
                { "DiskVersion", &s->diagnosis.versions.on_disk },
                { "LibraryVersion", &s->diagnosis.versions.libraries },
        };

        FOREACH_ELEMENT(field, fields)
                if (streq(name, field->name))
                        *field->field = text;

        if (streq(name, "Verdict"))
                s->diagnosis.verdict = enum_value(&verdict_names, text);
        else if (streq(name, "Remedy"))
                s->diagnosis.remedy = enum_value(&remedy_names, text);
}

static int read_value(Arena *arena, sd_bus_message *message, const char *name, const char *signature, DaemonState *s) {
        const char *text[3] = {};
        int r;

        if (streq(signature, "s")) {
                r = sd_bus_message_read(message, "s", text);
                take_text(name, own(arena, text[0]), s);
        } else if (matches(name, "Findings Blockers"))
                r = read_entries(arena, message, streq(name, "Findings"), s);
        else if (matches(name, "Warnings RejectedVersions"))
                r = read_pairs(arena, message, streq(name, "Warnings"), s);
        else if (streq(name, "ArmedOptions"))
                r = read_strings(arena, message, &s->armed);
        else if (streq(name, "ToStart"))
                r = read_strings(arena, message, &s->to_start);
        else if (streq(name, "StateChangeTimestamp"))
                r = sd_bus_message_read(message, "t", &s->since);
        else if (streq(name, "NextWindowTimestamp"))
                r = sd_bus_message_read(message, "t", &s->window_opens);
        else if (streq(name, "PendingTimestamp"))
                r = sd_bus_message_read(message, "t", &s->pending_since);
        else if (streq(name, "LastRepair")) {
                r = sd_bus_message_read(message, "(ssst)", text, text + 1, text + 2, &s->last.time);
                s->last.id = own(arena, text[0]);
                s->last.result = own(arena, text[1]);
                s->last.message = own(arena, text[2]);
        } else
                r = sd_bus_message_skip(message, signature);
        return r;
}

int daemon_state_read(Arena *arena, sd_bus *bus, DaemonState *ret, sd_bus_error *error) {
        _cleanup_message_ sd_bus_message *reply = NULL;
        DaemonState state = {};

        /* In one call, so that all of it is from one moment. */
        int r = sd_bus_call_method(bus, LOCKSTEP_BUS_NAME, LOCKSTEP_BUS_PATH, "org.freedesktop.DBus.Properties",
                                   "GetAll", error, &reply, "s", LOCKSTEP_BUS_NAME);
        if (r >= 0)
                r = sd_bus_message_enter_container(reply, 'a', "{sv}");

        while (r >= 0 && (r = sd_bus_message_enter_container(reply, 'e', "sv")) > 0) {
                const char *name, *signature;

                r = sd_bus_message_read(reply, "s", &name);
                if (r >= 0)
                        r = sd_bus_message_peek_type(reply, NULL, &signature);
                if (r >= 0)
                        r = sd_bus_message_enter_container(reply, 'v', signature);
                if (r >= 0)
                        r = read_value(arena, reply, name, signature, &state);
                for (int i = 0; i < 2 && r >= 0; i++)
                        r = sd_bus_message_exit_container(reply);
        }
        if (r < 0)
                return r;

        *ret = state;
        return 0;
}
