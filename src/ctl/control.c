#include "base/log.h"
#include "ctl/arguments.h"
#include "ctl/attempt.h"
#include "ctl/consent.h"
#include "ctl/ctl.h"
#include "ctl/daemon-state.h"
#include "ctl/follower.h"
#include "ctl/output.h"
#include "ctl/schemas.h"

static int append_options(Arena *arena, sd_bus_message *call, Options options) {
        Strings names = options_list(arena, options);

        int r = sd_bus_message_open_container(call, 'a', "{sv}");
        if (r < 0)
                return r;

        FOREACH(name, names) {
                r = sd_bus_message_append(call, "{sv}", *name, "b", true);
                if (r < 0)
                        return r;
        }

        if (options.stop_users) {
                r = bus_append_named_strings(call, 'e', "users", options.users);
                if (r < 0)
                        return r;
        }

        return sd_bus_message_close_container(call);
}

static const char *method_for(const Request *request, bool has_options) {
        static const char *const methods[] = {
                [VERB_REPAIR] = "Repair",   [VERB_RETRY] = "Retry",     [VERB_CANCEL] = "Cancel",
                [VERB_PAUSE] = "Pause",     [VERB_RESUME] = "Resume",   [VERB_DISARM] = "Disarm",
                [VERB_REJECT] = "Reject",   [VERB_APPROVE] = "Approve", [VERB_ROLLBACK] = "Rollback",
                [VERB_RELEASE] = "Release",
        };

        assert(request->verb < ELEMENTSOF(methods));

        if (request->verb == VERB_RETRY && has_options)
                return "RetryWithOptions";
        return methods[request->verb];
}

static int send_request(const Invocation *in, sd_bus *bus, const Request *request, sd_bus_message **ret_reply) {
        _cleanup_bus_error_ sd_bus_error error = SD_BUS_ERROR_NULL;
        _cleanup_message_ sd_bus_message *call = NULL;
        bool has_options = options_list(in->arena, request->options).n > 0;

        int r = sd_bus_message_new_method_call(bus, &call, LOCKSTEP_MANAGER, method_for(request, has_options));
        if (r < 0)
                return daemon_log_failure(r, &error);

        if (request->verb == VERB_REPAIR || request->verb == VERB_ROLLBACK || has_options)
                r = append_options(in->arena, call, request->options);
        else if (request->verb == VERB_PAUSE)
                r = sd_bus_message_append(call, "st", request->reason, in->span);
        else if (request->verb == VERB_REJECT)
                r = sd_bus_message_append(call, "ss", request->version, request->reason);
        else if (request->verb == VERB_APPROVE)
                r = sd_bus_message_append(call, "s", request->version);
        if (r < 0)
                return daemon_log_failure(r, &error);

        r = sd_bus_call(bus, call, DAEMON_CALL_TIMEOUT, &error, ret_reply);
        if (r < 0)
                return daemon_log_failure(r, &error);
        return 0;
}

/* The request's own options, and those that it inherits. */
static Strings armed_after(Arena *arena, const Request *request, Strings armed_before) {
        Strings armed = options_list(arena, request->options);

        if (request->verb == VERB_CANCEL)
                return armed;

        FOREACH(name, armed_before)
                strings_add(arena, &armed, *name);
        return armed;
}

/* For a verb that leads to a result. */
static int request_attempt(const Invocation *in, Verb verb) {
        _cleanup_bus_ sd_bus *bus = NULL;
        _cleanup_message_ sd_bus_message *reply = NULL;
        _cleanup_(follower_done) Follower follower = {
                .in = in,
                .is_over = follower_attempt_has_ended,
                .requested = clock_now(CLOCK_REALTIME),
        };
        Request request = { .verb = verb, .options = in->options };
        DaemonState before;

        int r = daemon_connect_and_read(in->arena, &bus, &before);
        if (r < 0)
                return EXIT_FAILURE;

        r = consent_ask(in, bus, &request.options);
        if (r < 0)
                return EXIT_FAILURE;

        r = follower_subscribe(&follower, bus);
        if (r < 0)
                return EXIT_FAILURE;

        r = send_request(in, bus, &request, &reply);
        if (r < 0)
                return EXIT_FAILURE;

        r = sd_bus_message_read(reply, "s", &follower.id);
        if (r < 0)
                return log_error(EXIT_FAILURE, "Cannot read the service's reply: %s.", strerror(-r));

        const char *inheritance = request_inheritance(in->arena, &request, before.armed);
        if (inheritance)
                log_warning("The request was taken. %s", inheritance);

        if (in->wait) {
                int status = follower_wait(&follower, bus);
                if (status != EXIT_SUCCESS)
                        return status;
        }

        AttemptOutput output = {
                .repair = follower.id,
                .result = follower.result,
                .message = follower.message,
                .armed = armed_after(in->arena, &request, before.armed),
        };
        return attempt_report(in, verb, &output);
}

/* For a verb that starts nothing. The confirmation is printed once the request has been taken. */
static int request_plainly(const Invocation *in, const Request *request, const char *confirmation) {
        _cleanup_bus_ sd_bus *bus = NULL;

        int r = daemon_connect(&bus);
        if (r < 0)
                return EXIT_FAILURE;

        r = send_request(in, bus, request, NULL);
        if (r < 0)
                return EXIT_FAILURE;

        /* As in systemctl, a plain switch says nothing to a person. */
        bool is_switch = request->verb == VERB_PAUSE || request->verb == VERB_RESUME;
        if (in->json || !is_switch)
                print_message(in->json, confirmation);
        return EXIT_SUCCESS;
}

int command_repair(const Invocation *in) {
        return request_attempt(in, VERB_REPAIR);
}

int command_retry(const Invocation *in) {
        return request_attempt(in, VERB_RETRY);
}

int command_rollback(const Invocation *in) {
        return request_attempt(in, VERB_ROLLBACK);
}

int command_cancel(const Invocation *in) {
        return request_attempt(in, VERB_CANCEL);
}

int command_pause(const Invocation *in) {
        Request request = { .verb = VERB_PAUSE, .reason = arguments_reason(in->arena, in->arguments, 0) };

        return request_plainly(in, &request, "Repairs are paused on this host.");
}

int command_resume(const Invocation *in) {
        return request_plainly(in, &(Request){ .verb = VERB_RESUME }, "Repairs may start on this host.");
}

int command_disarm(const Invocation *in) {
        _cleanup_bus_ sd_bus *bus = NULL;
        DaemonState before;
        const char *message = "No option was armed.";

        int r = daemon_connect_and_read(in->arena, &bus, &before);
        if (r < 0)
                return EXIT_FAILURE;

        r = send_request(in, bus, &(Request){ .verb = VERB_DISARM }, NULL);
        if (r < 0)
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

/* The driver that the first argument names. Returns an exit status. */
static int read_driver_argument(const Invocation *in, const char **ret) {
        _cleanup_bus_ sd_bus *bus = NULL;
        Strings revisions = {};
        DaemonState state;

        if (!argument_version(in->arena, in->arguments.items[0]))
                return EXIT_USAGE;
        if (daemon_connect_and_read(in->arena, &bus, &state) < 0)
                return EXIT_FAILURE;

        if (state.pending.version)
                APPEND(in->arena, revisions, state.pending.version);
        FOREACH(rejection, state.rejections)
                APPEND(in->arena, revisions, rejection->version);

        *ret = argument_driver(in->arena, in->arguments.items[0], revisions);
        return EXIT_SUCCESS;
}

int command_reject(const Invocation *in) {
        Request request = { .verb = VERB_REJECT, .reason = arguments_reason(in->arena, in->arguments, 1) };

        int status = read_driver_argument(in, &request.version);
        if (status != EXIT_SUCCESS)
                return status;

        return request_plainly(in, &request,
                               arena_printf(in->arena,
                                            "The service will neither install nor load driver %s. Without "
                                            "Upgrades=gate, automatic upgrades can still install it.",
                                            request.version));
}

int command_approve(const Invocation *in) {
        Request request = { .verb = VERB_APPROVE };

        int status = read_driver_argument(in, &request.version);
        if (status != EXIT_SUCCESS)
                return status;

        return request_plainly(in, &request,
                               arena_printf(in->arena, "The service may install and load driver %s.", request.version));
}

int command_release(const Invocation *in) {
        return request_plainly(in, &(Request){ .verb = VERB_RELEASE },
                               "The other hosts may go on. They can install the driver that this one went back from, "
                               "unless it is rejected there.");
}
