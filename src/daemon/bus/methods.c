#include "daemon/bus/methods.h"
#include "daemon/bus/polkit.h"
#include "daemon/bus/values.h"
#include "daemon/manager.h"

/* They go into the record, which has to have room for a repair even if each byte is escaped. */
#define USERS_MAX 10000
#define USERS_SIZE_MAX 400000

typedef struct Caller {
        const char *comm;
        pid_t pid;
        uid_t uid;
        uid_t login_uid; /* sudo does not change it; the same as uid if it is unknown */
} Caller;

static int identify_caller(Arena *arena, sd_bus_message *message, Caller *ret) {
        const uint64_t wanted = SD_BUS_CREDS_EUID | SD_BUS_CREDS_PID | SD_BUS_CREDS_COMM |
                                SD_BUS_CREDS_AUDIT_LOGIN_UID | SD_BUS_CREDS_AUGMENT;
        _cleanup_(sd_bus_creds_unrefp) sd_bus_creds *creds = NULL;
        const char *comm;
        Caller caller;

        int r = sd_bus_query_sender_creds(message, wanted, &creds);
        if (r < 0)
                return r;

        r = sd_bus_creds_get_euid(creds, &caller.uid);
        if (r < 0)
                return r;

        r = sd_bus_creds_get_pid(creds, &caller.pid);
        if (r < 0)
                return r;

        r = sd_bus_creds_get_comm(creds, &comm);
        if (r < 0)
                comm = "a process";
        caller.comm = arena_strdup(arena, comm);

        r = sd_bus_creds_get_audit_login_uid(creds, &caller.login_uid);
        if (r < 0)
                caller.login_uid = caller.uid;

        *ret = caller;
        return 0;
}

/* Users are given by number, since looking up a name could wait for a directory server. */
static const char *describe_caller(Arena *arena, sd_bus_message *message) {
        Caller c;

        int r = identify_caller(arena, message, &c);
        if (r < 0)
                return arena_printf(arena, "the bus client %s", sd_bus_message_get_sender(message));

        if (c.login_uid != c.uid)
                return arena_printf(arena, "%s (PID %d, UID %u, logged in as UID %u)", c.comm, c.pid, c.uid,
                                    c.login_uid);
        return arena_printf(arena, "%s (PID %d, UID %u)", c.comm, c.pid, c.uid);
}

static bool replies_with_repair_id(Verb verb) {
        return verb_starts_repair(verb) || verb == VERB_CANCEL;
}

static int submit(sd_bus_message *message, Manager *m, const Request *request, sd_bus_error *failure) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        Error error;

        if (request->reason && strlen(request->reason) > REASON_MAX)
                return sd_bus_error_setf(failure, SD_BUS_ERROR_INVALID_ARGS, "The reason is longer than %d bytes.",
                                         REASON_MAX);

        int r = manager_request(m, request, describe_caller(arena, message), &error);
        if (r == -EIO)
                return sd_bus_error_set(failure, LOCKSTEP_BUS_ERROR_NOT_SAVED, text_printable(arena, error.message));
        if (r < 0)
                return sd_bus_error_set(failure, LOCKSTEP_BUS_ERROR_REFUSED, text_printable(arena, error.message));

        if (replies_with_repair_id(request->verb))
                return sd_bus_reply_method_return(message, "s", or_else(m->view.repair_id, m->view.last.id));
        return sd_bus_reply_method_return(message, NULL);
}

static int read_users(Arena *arena, sd_bus_message *message, Options *options, sd_bus_error *failure) {
        size_t size = 0;

        int r = sd_bus_message_enter_container(message, 'v', "as");
        if (r < 0)
                return r;

        r = bus_read_strings(arena, message, &options->users);
        if (r < 0)
                return r;

        FOREACH(handle, options->users)
                size += strlen(*handle);
        if (options->users.n > USERS_MAX || size > USERS_SIZE_MAX)
                return sd_bus_error_setf(failure, SD_BUS_ERROR_LIMITS_EXCEEDED,
                                         "The option \"users\" has %zu handles of %zu bytes in all. At most %d of %d "
                                         "bytes in all are accepted.",
                                         options->users.n, size, USERS_MAX, USERS_SIZE_MAX);

        options->users_listed = true;
        return sd_bus_message_exit_container(message);
}

static int read_boolean_option(sd_bus_message *message, const char *name, Options *options) {
        int value;

        bool *option = option_by_name(options, name);
        if (!option)
                return -ENOENT;

        int r = sd_bus_message_read(message, "v", "b", &value);
        if (r < 0)
                return r;

        *option = value;
        return 0;
}

/* Reads the key and the value of one entry. */
static int read_option(Arena *arena, sd_bus_message *message, Options *options, sd_bus_error *failure) {
        const char *name;

        int r = sd_bus_message_read(message, "s", &name);
        if (r < 0)
                return r;

        if (streq(name, "users"))
                return read_users(arena, message, options, failure);

        r = read_boolean_option(message, name, options);
        if (r < 0)
                return sd_bus_error_setf(failure, SD_BUS_ERROR_INVALID_ARGS, "There is no boolean option \"%s\".",
                                         name);
        return 0;
}

static int read_options(Arena *arena, sd_bus_message *message, Options *options, sd_bus_error *failure) {
        int r = sd_bus_message_enter_container(message, 'a', "{sv}");
        if (r < 0)
                return r;

        for (;;) {
                r = sd_bus_message_enter_container(message, 'e', "sv");
                if (r <= 0)
                        return r;

                r = read_option(arena, message, options, failure);
                if (r < 0)
                        return r;

                r = sd_bus_message_exit_container(message);
                if (r < 0)
                        return r;
        }
}

static int submit_with_options(sd_bus_message *message, Manager *m, Verb verb, sd_bus_error *failure) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        Request request = { .verb = verb };

        int r = read_options(arena, message, &request.options, failure);
        if (r < 0)
                return r;
        return submit(message, m, &request, failure);
}

static int method_repair(sd_bus_message *message, void *userdata, sd_bus_error *failure) {
        return submit_with_options(message, userdata, VERB_REPAIR, failure);
}

static int method_retry_with_options(sd_bus_message *message, void *userdata, sd_bus_error *failure) {
        return submit_with_options(message, userdata, VERB_RETRY, failure);
}

static int method_rollback(sd_bus_message *message, void *userdata, sd_bus_error *failure) {
        return submit_with_options(message, userdata, VERB_ROLLBACK, failure);
}

static int method_pause(sd_bus_message *message, void *userdata, sd_bus_error *failure) {
        Request request = { .verb = VERB_PAUSE };
        uint64_t span;

        int r = sd_bus_message_read(message, "st", &request.reason, &span);
        if (r < 0)
                return r;

        /* Any other span means a pause with no end. */
        if (span > 0 && span < USEC_INFINITY)
                request.until = clock_now(CLOCK_REALTIME) + span;
        return submit(message, userdata, &request, failure);
}

/* For the methods that take no arguments. They are named after their verb. */
static int method_plain(sd_bus_message *message, void *userdata, sd_bus_error *failure) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        int verb = value_of(&verb_names, text_lower(arena, sd_bus_message_get_member(message)));

        assert(verb >= 0);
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

static int method_set_bridge(sd_bus_message *message, void *userdata, sd_bus_error *failure) {
        int up;

        int r = sd_bus_message_read(message, "b", &up);
        if (r < 0)
                return r;
        return submit(message, userdata, &(Request){ .verb = up ? VERB_BRIDGE : VERB_BRIDGE_OFF }, failure);
}

static int method_packages_changed(sd_bus_message *message, void *userdata, sd_bus_error *failure) {
        manager_renew_driver(userdata);
        return sd_bus_reply_method_return(message, NULL);
}

static int defer_query(sd_bus_message *message, Manager *m, QueryKind kind) {
        manager_query(m, kind, message);

        /* This tells sd-bus that the call is handled. Its reply follows later. */
        return 1;
}

static int method_check(sd_bus_message *message, void *userdata, sd_bus_error *failure) {
        return defer_query(message, userdata, QUERY_CHECK);
}

static int method_list_users(sd_bus_message *message, void *userdata, sd_bus_error *failure) {
        return defer_query(message, userdata, QUERY_USERS);
}

static int method_plan(sd_bus_message *message, void *userdata, sd_bus_error *failure) {
        return defer_query(message, userdata, QUERY_PLAN);
}

static int method_list_history(sd_bus_message *message, void *userdata, sd_bus_error *failure) {
        _cleanup_message_ sd_bus_message *reply = NULL;
        const Manager *m = userdata;

        int r = sd_bus_message_new_method_return(message, &reply);
        if (r < 0)
                return r;

        r = append_history(reply, &m->storage.history);
        if (r < 0)
                return r;

        return sd_bus_send(NULL, reply, NULL);
}

static int method_get_details(sd_bus_message *message, void *userdata, sd_bus_error *failure) {
        _cleanup_message_ sd_bus_message *reply = NULL;
        const Manager *m = userdata;

        int r = sd_bus_message_new_method_return(message, &reply);
        if (r < 0)
                return r;

        r = sd_bus_message_append(reply, "sss", m->view.reason, m->view.last.message, m->view.rollback.cause);
        if (r < 0)
                return r;

        r = append_blockers(reply, m->view.blockers);
        if (r < 0)
                return r;

        return sd_bus_send(NULL, reply, NULL);
}

int bus_method(sd_bus_message *call, void *userdata, sd_bus_error *error) {
        static const struct {
                const char *member;
                const char *action; /* in polkit */
                sd_bus_message_handler_t handler;
        } methods[] = {
                { "Check", "io.gpu_lockstep.inspect", method_check },
                { "GetDetails", "io.gpu_lockstep.inspect", method_get_details },
                { "ListUsers", "io.gpu_lockstep.inspect", method_list_users },
                { "Plan", "io.gpu_lockstep.inspect", method_plan },
                { "ListHistory", "io.gpu_lockstep.inspect", method_list_history },
                { "PackagesChanged", "io.gpu_lockstep.inspect", method_packages_changed },
                { "Repair", "io.gpu_lockstep.repair", method_repair },
                { "RetryWithOptions", "io.gpu_lockstep.repair", method_retry_with_options },
                { "Retry", "io.gpu_lockstep.repair", method_plain },
                { "Rollback", "io.gpu_lockstep.rollback", method_rollback },
                { "Cancel", "io.gpu_lockstep.repair", method_plain },
                { "Disarm", "io.gpu_lockstep.repair", method_plain },
                { "Pause", "io.gpu_lockstep.pause", method_pause },
                { "Resume", "io.gpu_lockstep.pause", method_plain },
                { "Reject", "io.gpu_lockstep.approve", method_reject },
                { "Approve", "io.gpu_lockstep.approve", method_approve },
                { "Release", "io.gpu_lockstep.approve", method_plain },
                { "SetBridge", "io.gpu_lockstep.bridge", method_set_bridge },
        };

        FOREACH_ELEMENT(method, methods)
                if (streq(sd_bus_message_get_member(call), method->member))
                        return polkit_authorize(call, method->action, method->handler, userdata, error);
        return -EOPNOTSUPP;
}
