#include "daemon/bus/methods.h"
#include "daemon/bus/polkit.h"
#include "daemon/bus/values.h"
#include "daemon/manager.h"

/* By number: looking a name up could wait for a directory server. */
static const char *describe_caller(Arena *arena, sd_bus_message *message) {
        const uint64_t wanted = SD_BUS_CREDS_EUID | SD_BUS_CREDS_PID | SD_BUS_CREDS_COMM |
                                SD_BUS_CREDS_AUDIT_LOGIN_UID | SD_BUS_CREDS_AUGMENT;
        _cleanup_(sd_bus_creds_unrefp) sd_bus_creds *creds = NULL;
        const char *comm = "a process";
        uid_t uid, login;
        pid_t pid;

        if (sd_bus_query_sender_creds(message, wanted, &creds) < 0 || sd_bus_creds_get_euid(creds, &uid) < 0 ||
            sd_bus_creds_get_pid(creds, &pid) < 0)
                return arena_printf(arena, "the bus client %s", sd_bus_message_get_sender(message));

        sd_bus_creds_get_comm(creds, &comm);
        /* sudo leaves this as it was. */
        if (sd_bus_creds_get_audit_login_uid(creds, &login) >= 0 && login != uid)
                return arena_printf(arena, "%s (PID %d, UID %u, logged in as UID %u)", comm, pid, uid, login);
        return arena_printf(arena, "%s (PID %d, UID %u)", comm, pid, uid);
}

static int submit(sd_bus_message *message, Manager *m, const Request *request, sd_bus_error *failure) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        Error error;

        if (request->reason && strlen(request->reason) > REASON_MAX)
                return sd_bus_error_setf(failure, SD_BUS_ERROR_INVALID_ARGS, "The reason is longer than %d bytes.",
                                         REASON_MAX);

        int r = manager_request(m, request, describe_caller(arena, message), &error);
        if (r < 0)
                return sd_bus_error_set(failure, r == -EIO ? LOCKSTEP_BUS_ERROR_NOT_SAVED : LOCKSTEP_BUS_ERROR_REFUSED,
                                        text_printable(arena, error.message));

        if (request->verb == VERB_REPAIR || request->verb == VERB_RETRY || request->verb == VERB_CANCEL)
                return sd_bus_reply_method_return(message, "s", or_else(m->view.repair_id, m->view.last.id));
        return sd_bus_reply_method_return(message, NULL);
}

static int read_users(Arena *arena, sd_bus_message *message, Options *options) {
        int r = sd_bus_message_enter_container(message, 'v', "as");

        if (r >= 0)
                r = bus_read_strings(arena, message, &options->users);
        for (int i = 0; i < 2 && r >= 0; i++)
                r = sd_bus_message_exit_container(message);
        options->users_listed = true;
        return r;
}

static int read_option(Arena *arena, sd_bus_message *message, Options *options, sd_bus_error *failure) {
        const char *name;
        int value;

        int r = sd_bus_message_read(message, "s", &name);
        if (r < 0)
                return r;

        if (streq(name, "users"))
                return read_users(arena, message, options);

        bool *option = option_by_name(options, name);
        if (!option || sd_bus_message_read(message, "v", "b", &value) < 0)
                return sd_bus_error_setf(failure, SD_BUS_ERROR_INVALID_ARGS, "There is no boolean option \"%s\".",
                                         name);

        *option = value;
        return sd_bus_message_exit_container(message);
}

static int method_repair(sd_bus_message *message, void *userdata, sd_bus_error *failure) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        Request request = { .verb = streq(sd_bus_message_get_member(message), "Repair") ? VERB_REPAIR : VERB_RETRY };

        int r = sd_bus_message_enter_container(message, 'a', "{sv}");
        while (r >= 0 && (r = sd_bus_message_enter_container(message, 'e', "sv")) > 0)
                r = read_option(arena, message, &request.options, failure);
        return r < 0 ? r : submit(message, userdata, &request, failure);
}

static int method_pause(sd_bus_message *message, void *userdata, sd_bus_error *failure) {
        Request request = { .verb = VERB_PAUSE };
        uint64_t span;

        int r = sd_bus_message_read(message, "st", &request.reason, &span);
        if (r < 0)
                return r;

        request.until = span > 0 && span < USEC_INFINITY ? clock_now(CLOCK_REALTIME) + span : 0;
        return submit(message, userdata, &request, failure);
}

/* For those that take nothing, and are named after their verb. */
static int method_plain(sd_bus_message *message, void *userdata, sd_bus_error *failure) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        int verb = value_of(&verb_names, text_lower(arena, sd_bus_message_get_member(message)));

        return submit(message, userdata, &(Request){ .verb = (Verb) verb }, failure);
}

static int method_reject(sd_bus_message *message, void *userdata, sd_bus_error *failure) {
        Request request = { .verb = VERB_REJECT };

        int r = sd_bus_message_read(message, "ss", &request.version, &request.reason);
        if (r < 0)
                return r;
        return submit(message, userdata, &request, failure);
}

static int method_approve(sd_bus_message *message, void *userdata, sd_bus_error *failure) {
        Request request = { .verb = VERB_APPROVE };

        int r = sd_bus_message_read(message, "s", &request.version);
        if (r < 0)
                return r;
        return submit(message, userdata, &request, failure);
}

static int method_packages_changed(sd_bus_message *message, void *userdata, sd_bus_error *failure) {
        manager_renew_driver(userdata);
        return sd_bus_reply_method_return(message, NULL);
}

static int method_query(sd_bus_message *message, void *userdata, sd_bus_error *failure) {
        const char *member = sd_bus_message_get_member(message);

        manager_query(userdata,
                      streq(member, "Check") ? QUERY_CHECK :
                      streq(member, "Plan")  ? QUERY_PLAN :
                                               QUERY_USERS,
                      message);
        return 1;
}

static int method_list_history(sd_bus_message *message, void *userdata, sd_bus_error *failure) {
        _cleanup_message_ sd_bus_message *reply = NULL;

        int r = sd_bus_message_new_method_return(message, &reply);
        if (r >= 0)
                r = append_history(reply, &((const Manager *) userdata)->storage.history);
        return r < 0 ? r : sd_bus_send(NULL, reply, NULL);
}

int bus_method(sd_bus_message *call, void *userdata, sd_bus_error *error) {
        static const struct {
                const char *members, *action;
                sd_bus_message_handler_t handler;
        } methods[] = {
                { "Check ListUsers Plan", "io.gpu_lockstep.inspect", method_query },
                { "ListHistory", "io.gpu_lockstep.inspect", method_list_history },
                { "PackagesChanged", "io.gpu_lockstep.inspect", method_packages_changed },
                { "Repair RetryWithOptions", "io.gpu_lockstep.repair", method_repair },
                { "Retry Cancel Disarm", "io.gpu_lockstep.repair", method_plain },
                { "Pause", "io.gpu_lockstep.pause", method_pause },
                { "Resume", "io.gpu_lockstep.pause", method_plain },
                { "Reject", "io.gpu_lockstep.approve", method_reject },
                { "Approve", "io.gpu_lockstep.approve", method_approve },
        };

        FOREACH_ELEMENT(method, methods)
                if (matches(sd_bus_message_get_member(call), method->members))
                        return polkit_authorize(call, method->action, method->handler, userdata, error);
        return -EOPNOTSUPP;
}
