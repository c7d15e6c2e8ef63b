#include "daemon/bus/polkit.h"
#include "base/clock.h"

#define AUTHORITY \
        "org.freedesktop.PolicyKit1", "/org/freedesktop/PolicyKit1/Authority", "org.freedesktop.PolicyKit1.Authority"
/* Long enough to type a password. */
#define POLKIT_TIMEOUT (5 * USEC_PER_MINUTE)
#define POLKIT_ALLOW_USER_INTERACTION 1
/* For sd_bus_query_sender_privilege(): judge by the UID, and by no capability. */
#define NO_CAPABILITY (-1)

/* A method call that waits for polkit's answer. */
typedef struct PendingCall {
        sd_bus_message *call;
        const char *action;
        sd_bus_message_handler_t handler;
        void *userdata;
} PendingCall;

typedef enum Authorization { AUTHORIZATION_DENIED, AUTHORIZATION_NEEDS_PASSWORD, AUTHORIZATION_GRANTED } Authorization;

static void pending_call_free(void *userdata) {
        PendingCall *pending = userdata;

        sd_bus_message_unref(pending->call);
        free(pending);
}

/* With no polkit, or no answer from it, nothing is granted. */
static Authorization read_authorization(sd_bus_message *reply) {
        int is_authorized = false;
        int is_challenge = false;

        if (sd_bus_message_is_method_error(reply, NULL))
                return AUTHORIZATION_DENIED;

        int r = sd_bus_message_enter_container(reply, 'r', "bba{ss}");
        if (r < 0)
                return AUTHORIZATION_DENIED;

        r = sd_bus_message_read(reply, "bb", &is_authorized, &is_challenge);
        if (r < 0)
                return AUTHORIZATION_DENIED;

        if (is_authorized)
                return AUTHORIZATION_GRANTED;
        if (is_challenge)
                return AUTHORIZATION_NEEDS_PASSWORD;
        return AUTHORIZATION_DENIED;
}

static int resume_call(const PendingCall *pending, Authorization authorization, sd_bus_error *error) {
        const char *name = SD_BUS_ERROR_ACCESS_DENIED;

        if (authorization == AUTHORIZATION_GRANTED)
                return pending->handler(pending->call, pending->userdata, error);

        if (authorization == AUTHORIZATION_NEEDS_PASSWORD)
                name = SD_BUS_ERROR_INTERACTIVE_AUTHORIZATION_REQUIRED;
        return sd_bus_error_setf(error, name, "Only root may do that, or a user whom polkit grants %s.",
                                 pending->action);
}

static int on_polkit_reply(sd_bus_message *reply, void *userdata, sd_bus_error *unused) {
        _cleanup_bus_error_ sd_bus_error error = SD_BUS_ERROR_NULL;
        const PendingCall *pending = userdata;

        assert(pending);

        int r = resume_call(pending, read_authorization(reply), &error);
        if (r < 0)
                sd_bus_reply_method_errno(pending->call, r, &error);
        return 0;
}

static int ask_polkit(sd_bus_message *call, const char *action, sd_bus_slot **ret_slot) {
        _cleanup_message_ sd_bus_message *question = NULL;
        sd_bus *bus = sd_bus_message_get_bus(call);
        uint32_t flags = 0;

        if (sd_bus_message_get_allow_interactive_authorization(call) > 0)
                flags = POLKIT_ALLOW_USER_INTERACTION;

        int r = sd_bus_message_new_method_call(bus, &question, AUTHORITY, "CheckAuthorization");
        if (r < 0)
                return r;

        /* The subject, with one detail. */
        r = sd_bus_message_append(question, "(sa{sv})", "system-bus-name", 1, "name", "s",
                                  sd_bus_message_get_sender(call));
        if (r < 0)
                return r;

        /* The action, no details, the flags, and no cancellation ID. */
        r = sd_bus_message_append(question, "sa{ss}us", action, 0, flags, "");
        if (r < 0)
                return r;

        return sd_bus_call_async(bus, ret_slot, question, on_polkit_reply, NULL, POLKIT_TIMEOUT);
}

int caller_is_root(sd_bus_message *call) {
        return sd_bus_query_sender_privilege(call, NO_CAPABILITY);
}

int polkit_authorize(sd_bus_message *call, const char *action, sd_bus_message_handler_t handler, void *userdata,
                     sd_bus_error *error) {
        _cleanup_(sd_bus_slot_unrefp) sd_bus_slot *slot = NULL;

        int r = caller_is_root(call);
        if (r < 0)
                return r;
        if (r > 0)
                return handler(call, userdata, error);

        r = ask_polkit(call, action, &slot);
        if (r < 0)
                return r;

        PendingCall *pending = must(malloc(sizeof(PendingCall)));
        *pending = (PendingCall){
                .call = sd_bus_message_ref(call),
                .action = action,
                .handler = handler,
                .userdata = userdata,
        };

        /* From here on the bus owns the slot, and the slot owns the pending call. */
        sd_bus_slot_set_userdata(slot, pending);
        sd_bus_slot_set_destroy_callback(slot, pending_call_free);
        sd_bus_slot_set_floating(slot, true);

        /* This tells sd-bus that the call is handled. Its reply follows later. */
        return 1;
}
