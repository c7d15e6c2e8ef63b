#include <stdio.h>

#include "base/log.h"
#include "ctl/consent.h"
#include "ctl/ctl.h"
#include "ctl/daemon-state.h"
#include "ctl/output.h"

/* An upgrade of our own package restarts the daemon, and the repair goes on. */
#define RESTART_PATIENCE USEC_PER_MINUTE

typedef struct Follower {
        const Invocation *in;
        const char *id;
        usec_t asked; /* an ending from before this is of an earlier attempt */
        const char *state, *reason;
        Strings blockers; /* that have been shown */
        const char *result, *message;
} Follower;

static int on_finished(sd_bus_message *message, void *userdata, sd_bus_error *error) {
        Follower *f = userdata;
        const char *id, *result, *text;

        if (!f->result && sd_bus_message_read(message, "sss", &id, &result, &text) >= 0 && streq(id, f->id)) {
                f->result = arena_strdup(f->in->arena, result);
                f->message = arena_strdup(f->in->arena, text);
        }
        return 0;
}

static void show_progress(Follower *f, const DaemonState *s) {
        Arena *arena = f->in->arena;
        bool first_block = s->blockers.n > 0 && f->blockers.n == 0;

        if (f->in->json || isempty(s->reason) || streq(s->state, "idle"))
                return;

        if (s->blockers.n == 0 && !(streq(s->state, f->state) && streq(s->reason, f->reason)))
                print_field(streq(s->state, TAKE(f->state, arena_strdup(arena, s->state))) ? NULL : s->state,
                            COLOUR_NONE, s->reason);
        f->reason = arena_strdup(arena, s->reason);

        FOREACH(blocker, s->blockers)
                if (!strings_contain(f->blockers, blocker->message)) {
                        APPEND(arena, f->blockers, arena_strdup(arena, blocker->message));
                        print_field("blocked", COLOUR_WARNING, blocker->message);
                        print_field(NULL, COLOUR_NONE, blocker->advice);
                        f->state = NULL;
                }
        if (first_block && isatty(STDOUT_FILENO))
                print_field(NULL, COLOUR_NONE, "(Ctrl-C stops watching. The request stands.)");
        fflush(stdout);
}

static int look_again(Follower *f, sd_bus *bus, sd_bus_error *error) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        DaemonState s;

        int r = daemon_state_read(arena, bus, &s, error);
        if (r < 0)
                return r;

        /* For an ending whose signal was missed. */
        if (streq(s.last.id, f->id) && s.last.time >= f->asked) {
                f->result = arena_strdup(f->in->arena, s.last.result);
                f->message = arena_strdup(f->in->arena, s.last.message);
        } else
                show_progress(f, &s);
        return 0;
}

static int follow(Follower *f, sd_bus *bus) {
        usec_t seen = clock_now(CLOCK_MONOTONIC);

        while (!f->result) {
                _cleanup_bus_error_ sd_bus_error error = SD_BUS_ERROR_NULL;

                int r = look_again(f, bus, &error);
                if (r >= 0)
                        seen = clock_now(CLOCK_MONOTONIC);
                else if (clock_now(CLOCK_MONOTONIC) > seen + RESTART_PATIENCE)
                        return daemon_log_failure(r, &error);

                /* Any signal is only a cue to look again. */
                r = f->result ? 1 : sd_bus_process(bus, NULL);
                if (r == 0)
                        r = sd_bus_wait(bus, 5 * USEC_PER_SEC);
                while (r >= 0 && !f->result && (r = sd_bus_process(bus, NULL)) > 0)
                        ;
                if (r < 0)
                        return log_error(r, "Lost the system bus: %s. The repair goes on.", strerror(-r));
        }
        return 0;
}

static int conclude_with(const Follower *f, const char *hoped_for) {
        bool good = !f->result || matches(f->result, hoped_for);

        if (f->in->json) {
                Json *json = must(json_object_new_object());

                json_set_string(json, "repair", f->id);
                json_set_string(json, "result", f->result);
                json_set_string(json, "message", f->message);
                print_json(json);
        } else if (!f->result)
                puts("Requested. Follow it with: lockstepctl status");
        else {
                print_field("Result", good ? COLOUR_GOOD : COLOUR_BAD, f->result);
                print_field(NULL, COLOUR_NONE, f->message);
                if (matches(f->result, "backed-out failed"))
                        print_field(NULL, COLOUR_NONE, "lockstepctl status says what comes next.");
        }
        return good ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int append_options(sd_bus_message *call, Options options) {
        int r = sd_bus_message_open_container(call, 'a', "{sv}");

        for (size_t i = 0; r >= 0 && i < option_names.n; i++)
                if (*option_by_name(&options, option_names.items[i]))
                        r = sd_bus_message_append(call, "{sv}", option_names.items[i], "b", true);
        if (r >= 0 && options.stop_users)
                r = bus_append_named_strings(call, 'e', "users", options.users);
        return r < 0 ? r : sd_bus_message_close_container(call);
}

/* hoped_for lists the results that count as success; it is NULL for a method that starts nothing. */
static int request(const Invocation *in, const char *method, const char *hoped_for) {
        _cleanup_bus_ sd_bus *bus = NULL;
        _cleanup_bus_error_ sd_bus_error error = SD_BUS_ERROR_NULL;
        _cleanup_message_ sd_bus_message *call = NULL, *reply = NULL;
        Follower f = { .in = in, .asked = clock_now(CLOCK_REALTIME) };

        Options options = in->options;

        if (daemon_connect(&bus) < 0 || (options.stop_users && consent_ask(in, bus, &options.users) < 0))
                return EXIT_FAILURE;

        int r = sd_bus_match_signal(bus, NULL, LOCKSTEP_MANAGER, "RepairFinished", on_finished, &f);
        if (r >= 0)
                r = sd_bus_match_signal(bus, NULL, LOCKSTEP_BUS_NAME, LOCKSTEP_BUS_PATH, NULL, "PropertiesChanged",
                                        NULL, NULL);
        if (r >= 0)
                r = sd_bus_message_new_method_call(bus, &call, LOCKSTEP_MANAGER, method);
        if (r >= 0 && streq(method, "Repair"))
                r = append_options(call, options);
        if (r >= 0 && streq(method, "Pause"))
                r = sd_bus_message_append(
                        call, "st", text_printable(in->arena, strings_join(in->arena, in->arguments, " ")), in->span);
        if (r >= 0)
                r = sd_bus_call(bus, call, CALL_PATIENCE, &error, &reply);
        if (r >= 0 && hoped_for)
                r = sd_bus_message_read(reply, "s", &f.id);
        if (r < 0) {
                daemon_log_failure(r, &error);
                return EXIT_FAILURE;
        }

        if (!hoped_for)
                return EXIT_SUCCESS;
        return in->wait && follow(&f, bus) < 0 ? EXIT_FAILURE : conclude_with(&f, hoped_for);
}

int command_repair(const Invocation *in) {
        return request(in, "Repair", "repaired not-needed");
}

int command_retry(const Invocation *in) {
        return request(in, "Retry", "repaired not-needed");
}

int command_cancel(const Invocation *in) {
        return request(in, "Cancel", "cancelled");
}

int command_pause(const Invocation *in) {
        return request(in, "Pause", NULL);
}

int command_resume(const Invocation *in) {
        return request(in, "Resume", NULL);
}
