#include "ctl/ctl.h"
#include "ctl/daemon-state.h"
#include "ctl/output.h"
#include "store/schemas.h"

static Json *status_json(const DaemonState *s) {
        Json *json = codec_encode(&diagnosis_schema, &s->diagnosis), *blockers = must(json_object_new_array()),
             *last = NULL;

        FOREACH(blocker, s->blockers)
                json_object_array_add(blockers, codec_encode(&blocker_schema, blocker));

        if (s->last.id) {
                last = must(json_object_new_object());
                json_set_string(last, "id", s->last.id);
                json_set_string(last, "result", s->last.result);
                json_set_string(last, "message", s->last.message);
                json_set(last, "time", must(json_object_new_int64((int64_t) (s->last.time / USEC_PER_SEC))));
        }

        json_set_string(json, "state", s->state);
        json_set(json, "since", s->since > 0 ? must(json_object_new_int64((int64_t) (s->since / USEC_PER_SEC))) : NULL);
        json_set_string(json, "reason", s->reason);
        json_set(json, "blockers", blockers);
        json_set_string(json, "repair", s->repair_id);
        json_set(json, "paused", must(json_object_new_boolean(s->pause_reason != NULL)));
        json_set_string(json, "pause_reason", s->pause_reason);
        json_set(json, "last_repair", last);
        return json;
}

static const char *what_comes_next(const char *state) {
        static const char *const next[] = {
                [STATE_WAITING] = "move the driver's users off it, if the remedy needs that",
                [STATE_DRAINING] = "pause operands and stop the services on the driver",
                [STATE_QUIESCING] = "reload the modules",
                [STATE_RELOADING] = "validate the driver",
                [STATE_VALIDATING] = "put back all that was changed",
                [STATE_RESTORING] = "close the attempt",
        };
        int i = value_of(&state_names, state);

        return i >= 0 && (size_t) i < ELEMENTSOF(next) ? next[i] : NULL;
}

static const char *with_age(Arena *arena, usec_t time) {
        usec_t now = clock_now(CLOCK_REALTIME);

        return arena_printf(arena, "%s; %s ago", timestamp_format(arena, time),
                            timespan_format(arena, now - MIN(time, now)));
}

static void print_status(Arena *arena, const DaemonState *s) {
        print_diagnosis(&s->diagnosis);
        print_field("State", streq(s->state, "failed") ? COLOUR_BAD : COLOUR_NONE,
                    s->since > 0 ? arena_printf(arena, "%s since %s", s->state, with_age(arena, s->since)) : s->state);

        /* Blockers and findings follow in full. */
        if (s->blockers.n == 0 && !streq(s->reason, diagnosis_explain(arena, &s->diagnosis)))
                print_field("Reason", COLOUR_NONE, s->reason);
        print_field("Next", COLOUR_NONE, what_comes_next(s->state));
        print_field("Paused", COLOUR_WARNING, s->pause_reason);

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
