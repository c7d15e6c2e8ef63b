#include "daemon/bus-methods.h"
#include "daemon/bus-values.h"
#include "daemon/manager.h"
#include "daemon/polkit.h"

static int submit(sd_bus_message *message, Manager *m, const Request *request, sd_bus_error *failure) {
        Error error;

        if (manager_request(m, request, &error) < 0) {
                _cleanup_(arena_freep) Arena *arena = arena_new();

                return sd_bus_error_set(failure, LOCKSTEP_BUS_ERROR_REFUSED, text_printable(arena, error.message));
        }
        if (request->verb == VERB_PAUSE || request->verb == VERB_RESUME)
                return sd_bus_reply_method_return(message, NULL);
        return sd_bus_reply_method_return(message, "s", or_else(m->view.repair_id, m->view.last.id));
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
        Request request = { .verb = VERB_REPAIR };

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
        if (strlen(request.reason) > 512)
                return sd_bus_error_set(failure, SD_BUS_ERROR_INVALID_ARGS, "The reason is longer than 512 bytes.");

        request.until = span > 0 && span < USEC_INFINITY ? clock_now(CLOCK_REALTIME) + span : 0;
        return submit(message, userdata, &request, failure);
}

static int method_plain(sd_bus_message *message, void *userdata, sd_bus_error *failure) {
        const char *member = sd_bus_message_get_member(message);
        Verb verb = streq(member, "Retry") ? VERB_RETRY : streq(member, "Cancel") ? VERB_CANCEL : VERB_RESUME;

        return submit(message, userdata, &(Request){ .verb = verb }, failure);
}

static int method_packages_changed(sd_bus_message *message, void *userdata, sd_bus_error *failure) {
        manager_doubt_driver(userdata);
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
                r = append_history(reply, &((const Manager *) userdata)->ledger.history);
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
                { "Repair", "io.gpu_lockstep.repair", method_repair },
                { "Retry Cancel", "io.gpu_lockstep.repair", method_plain },
                { "Pause", "io.gpu_lockstep.pause", method_pause },
                { "Resume", "io.gpu_lockstep.pause", method_plain },
        };

        FOREACH_ELEMENT(method, methods)
                if (matches(sd_bus_message_get_member(call), method->members))
                        return polkit_authorize(call, method->action, method->handler, userdata, error);
        return -EOPNOTSUPP;
}
