#include "ctl/ctl.h"
#include "ctl/daemon-state.h"
#include "ctl/output.h"
#include "ctl/schemas.h"

static Json *status_json(const DaemonState *s) {
        Json *json = codec_encode(&diagnosis_schema, &s->diagnosis);

        json_set_string(json, "state", s->state);
        json_set_time(json, "since", s->since);
        json_set_string(json, "reason", s->reason);
        json_set_string(json, "repair", s->repair_id);
        json_set_bool(json, "paused", s->pause_reason);
        json_set_string(json, "pause_reason", s->pause_reason);
        json_set_time(json, "next_window", s->window_opens);
        json_set(json, "pending", NULL);
        json_set(json, "last_repair", NULL);

        Json *blockers = json_set_array(json, "blockers");
        FOREACH(blocker, s->blockers)
                json_object_array_add(blockers, codec_encode(&blocker_schema, blocker));

        json_set_strings(json, "armed", s->armed);
        json_set_strings(json, "to_start", s->to_start);

        Json *rejected = json_set_array(json, "rejected");
        FOREACH(rejection, s->rejections)
                json_object_array_add(rejected, codec_encode(&rejected_schema, rejection));

        Json *warnings = json_set_array(json, "warnings");
        FOREACH(warning, s->warnings)
                json_object_array_add(warnings, codec_encode(&warning_schema, warning));

        if (s->pending_since > 0) {
                json_set_string(json_make(json, "pending"), "version", s->pending_version);
                json_set_time(json_make(json, "pending"), "since", s->pending_since);
        }
        if (s->last.id) {
                Json *last = json_make(json, "last_repair");

                json_set_string(last, "id", s->last.id);
                json_set_string(last, "result", s->last.result);
                json_set_string(last, "message", s->last.message);
                json_set_time(last, "time", s->last.time);
        }
        return json;
}

static const char *what_comes_next(const char *state) {
        static const char *const next[] = {
                [STATE_WAITING] = "move the driver's users off it, if the remedy needs that",
                [STATE_DRAINING] = "pause operands and stop the services on the driver",
                [STATE_QUIESCING] = "change the driver",
                [STATE_UPGRADING] = "reload the modules, or reboot",
                [STATE_REBOOTING] = "validate the driver, after the boot",
                [STATE_RELOADING] = "validate the driver",
                [STATE_VALIDATING] = "put back all that was changed",
                [STATE_RESTORING] = "close the attempt",
        };
        int i = value_of(&state_names, state);

        return i >= 0 && (size_t) i < ELEMENTSOF(next) ? next[i] : NULL;
}

static void print_status(Arena *arena, const DaemonState *s) {
        Diagnosis shown = s->diagnosis;

        if (strings_contain(s->armed, "reboot"))
                shown.remedy = REMEDY_REBOOT;

        print_diagnosis(&shown);
        print_field("State", streq(s->state, "failed") ? COLOUR_BAD : COLOUR_NONE,
                    s->since > 0 ? arena_printf(arena, "%s since %s", s->state, with_age(arena, s->since)) : s->state);

        /* Blockers and findings follow in full. */
        if (s->blockers.n == 0 && !streq(s->reason, diagnosis_explain(arena, &s->diagnosis)))
                print_field("Reason", COLOUR_NONE, s->reason);
        print_field("Next", COLOUR_NONE, what_comes_next(s->state));
        print_armed(arena, s->armed);
        print_field("Paused", COLOUR_WARNING, s->pause_reason);
        print_field("Window", COLOUR_NONE, s->window);
        if (s->pending_since > 0)
                print_field("Pending", COLOUR_NONE,
                            arena_printf(arena, "%s, since %s", or_else(s->pending_version, "unknown"),
                                         with_age(arena, s->pending_since)));

        FOREACH(rejection, s->rejections)
                print_field("Rejected", COLOUR_NONE,
                            arena_printf(arena, "%s (%s)", rejection->version, rejection->reason));
        if (s->to_start.n > 0) {
                print_field("To start", COLOUR_WARNING, strings_join(arena, s->to_start, ", "));
                print_field(NULL, COLOUR_NONE,
                            "A repair stopped these. Those that are down are started once the driver works.");
        }
        FOREACH(warning, s->warnings)
                print_field("Warning", COLOUR_WARNING, warning->message);

        if (s->last.id && !streq(s->state, "failed")) {
                print_field("Last", COLOUR_NONE,
                            arena_printf(arena, "%s on %s", s->last.result, with_age(arena, s->last.time)));
                print_field(NULL, COLOUR_NONE, s->last.message);
        }

        print_blockers(s->blockers);
        print_findings(&s->diagnosis);
}

int command_status(const Invocation *in) {
        _cleanup_bus_ sd_bus *bus = NULL;
        _cleanup_bus_error_ sd_bus_error error = SD_BUS_ERROR_NULL;
        DaemonState state;

        if (daemon_connect(&bus) < 0)
                return EXIT_FAILURE;

        int r = daemon_state_read(in->arena, bus, &state, &error);
        if (r < 0) {
                daemon_log_failure(r, &error);
                return EXIT_FAILURE;
        }

        if (in->json)
                print_json(status_json(&state));
        else
                print_status(in->arena, &state);
        return EXIT_SUCCESS;
}
