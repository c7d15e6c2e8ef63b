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
        Strings armed; /* with this request */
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
                json_set_strings(json, "armed", f->armed);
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

static const char *method_for(const Request *request, bool has_options) {
        static const char *const methods[] = {
                [VERB_REPAIR] = "Repair", [VERB_RETRY] = "Retry",     [VERB_CANCEL] = "Cancel",
                [VERB_PAUSE] = "Pause",   [VERB_RESUME] = "Resume",   [VERB_DISARM] = "Disarm",
                [VERB_REJECT] = "Reject", [VERB_APPROVE] = "Approve",
        };

        return request->verb == VERB_RETRY && has_options ? "RetryWithOptions" : methods[request->verb];
}

static int send_request(const Invocation *in, sd_bus *bus, const Request *request, sd_bus_message **ret_reply) {
        _cleanup_bus_error_ sd_bus_error error = SD_BUS_ERROR_NULL;
        _cleanup_message_ sd_bus_message *call = NULL;
        bool has_options = options_list(in->arena, request->options).n > 0;

        int r = sd_bus_message_new_method_call(bus, &call, LOCKSTEP_MANAGER, method_for(request, has_options));
        if (r < 0)
                return daemon_log_failure(r, &error);

        if (request->verb == VERB_REPAIR || has_options)
                r = append_options(call, request->options);
        else if (request->verb == VERB_PAUSE)
                r = sd_bus_message_append(call, "st", request->reason, in->span);
        else if (request->verb == VERB_REJECT)
                r = sd_bus_message_append(call, "ss", request->version, request->reason);
        else if (request->verb == VERB_APPROVE)
                r = sd_bus_message_append(call, "s", request->version);
        if (r < 0)
                return daemon_log_failure(r, &error);

        r = sd_bus_call(bus, call, CALL_PATIENCE, &error, ret_reply);
        if (r < 0)
                return daemon_log_failure(r, &error);
        return 0;
}

static int read_state(const Invocation *in, sd_bus *bus, DaemonState *ret) {
        _cleanup_bus_error_ sd_bus_error error = SD_BUS_ERROR_NULL;

        int r = daemon_state_read(in->arena, bus, ret, &error);
        if (r < 0)
                return daemon_log_failure(r, &error);
        return 0;
}

static int listen_for_changes(sd_bus *bus, Follower *f) {
        int r = sd_bus_match_signal(bus, NULL, LOCKSTEP_MANAGER, "RepairFinished", on_finished, f);
        if (r >= 0)
                r = sd_bus_match_signal(bus, NULL, LOCKSTEP_BUS_NAME, LOCKSTEP_BUS_PATH, NULL, "PropertiesChanged",
                                        NULL, NULL);
        if (r < 0)
                return log_error(r, "Cannot listen to the service: %s.", strerror(-r));
        return 0;
}

/* For a verb that leads to an ending. hoped_for lists the results that count as success. */
static int request_attempt(const Invocation *in, Verb verb, const char *hoped_for) {
        _cleanup_bus_ sd_bus *bus = NULL;
        _cleanup_message_ sd_bus_message *reply = NULL;
        Follower f = { .in = in, .asked = clock_now(CLOCK_REALTIME) };
        Request request = { .verb = verb, .options = in->options };
        DaemonState before;

        if (daemon_connect(&bus) < 0 || read_state(in, bus, &before) < 0)
                return EXIT_FAILURE;
        if (request.options.stop_users && consent_ask(in, bus, &request.options.users) < 0)
                return EXIT_FAILURE;
        if (listen_for_changes(bus, &f) < 0 || send_request(in, bus, &request, &reply) < 0)
                return EXIT_FAILURE;

        int r = sd_bus_message_read(reply, "s", &f.id);
        if (r < 0)
                return log_error(EXIT_FAILURE, "Cannot read the service's reply: %s.", strerror(-r));

        const char *inheritance = request_inheritance(in->arena, &request, before.armed);
        if (inheritance)
                log_warning("The request was taken. %s", inheritance);

        f.armed = options_list(in->arena, request.options);
        if (verb != VERB_CANCEL)
                FOREACH(name, before.armed)
                        strings_add(in->arena, &f.armed, *name);

        if (in->wait && follow(&f, bus) < 0)
                return EXIT_FAILURE;
        return conclude_with(&f, hoped_for);
}

/* For a verb that starts nothing. The message, if there is one, is printed once it has been taken. */
static int request_plainly(const Invocation *in, const Request *request, const char *message) {
        _cleanup_bus_ sd_bus *bus = NULL;

        if (daemon_connect(&bus) < 0 || send_request(in, bus, request, NULL) < 0)
                return EXIT_FAILURE;

        if (message)
                print_message(in->json, message);
        return EXIT_SUCCESS;
}

static const char *reason_from(const Invocation *in, size_t first) {
        Strings words = { in->arguments.items + first, in->arguments.n - first };

        return text_printable(in->arena, strings_join(in->arena, words, " "));
}

int command_repair(const Invocation *in) {
        return request_attempt(in, VERB_REPAIR, "repaired not-needed");
}

int command_retry(const Invocation *in) {
        return request_attempt(in, VERB_RETRY, "repaired not-needed");
}

int command_cancel(const Invocation *in) {
        return request_attempt(in, VERB_CANCEL, "cancelled");
}

int command_pause(const Invocation *in) {
        return request_plainly(in, &(Request){ VERB_PAUSE, .reason = reason_from(in, 0) }, NULL);
}

int command_resume(const Invocation *in) {
        return request_plainly(in, &(Request){ .verb = VERB_RESUME }, NULL);
}

int command_disarm(const Invocation *in) {
        _cleanup_bus_ sd_bus *bus = NULL;
        DaemonState before;
        const char *message = "No option was armed.";

        if (daemon_connect(&bus) < 0 || read_state(in, bus, &before) < 0)
                return EXIT_FAILURE;
        if (send_request(in, bus, &(Request){ .verb = VERB_DISARM }, NULL) < 0)
                return EXIT_FAILURE;

        if (before.armed.n > 0)
                message = arena_printf(in->arena, "Dropped: %s.", option_names_format(in->arena, before.armed));
        if (streq(before.state, "rebooting"))
                message = arena_printf(in->arena, "%s A reboot that logind has accepted still happens.", message);
        else if (before.armed.n > 0 && !streq(before.state, "failed"))
                message = arena_printf(in->arena, "%s A repair that is needed goes on without them.", message);

        print_message(in->json, message);
        return EXIT_SUCCESS;
}

/* A package's version, such as 580.95.05-0ubuntu1, names its driver too. NULL after it has logged the mistake. */
static const char *version_argument(const Invocation *in) {
        const char *version = version_find(in->arena, in->arguments.items[0]);

        if (!version)
                log_at(LOG_ERR, "\"%s\" is not a driver's version, such as 580.95.05.", in->arguments.items[0]);
        return version;
}

int command_reject(const Invocation *in) {
        const char *version = version_argument(in);

        if (!version)
                return EXIT_USAGE;
        return request_plainly(in, &(Request){ VERB_REJECT, .version = version, .reason = reason_from(in, 1) },
                               arena_printf(in->arena,
                                            "The gate will not install driver %s. Without Upgrades=gate, automatic "
                                            "upgrades still can.",
                                            version));
}

int command_approve(const Invocation *in) {
        const char *version = version_argument(in);

        if (!version)
                return EXIT_USAGE;
        return request_plainly(in, &(Request){ VERB_APPROVE, .version = version },
                               arena_printf(in->arena, "The gate may install driver %s.", version));
}
