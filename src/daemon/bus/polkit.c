#include "daemon/bus/polkit.h"
#include "base/clock.h"

#define AUTHORITY \
        "org.freedesktop.PolicyKit1", "/org/freedesktop/PolicyKit1/Authority", "org.freedesktop.PolicyKit1.Authority"
/* Long enough to type a password. */
#define PATIENCE (5 * USEC_PER_MINUTE)

typedef struct Petition {
        sd_bus_message *call;
        const char *action;
        sd_bus_message_handler_t handler;
        void *userdata;
} Petition;

static void petition_free(void *userdata) {
        Petition *petition = userdata;

        sd_bus_message_unref(petition->call);
        free(petition);
}

static int on_verdict(sd_bus_message *reply, void *userdata, sd_bus_error *unused) {
        _cleanup_bus_error_ sd_bus_error error = SD_BUS_ERROR_NULL;
        const Petition *petition = userdata;
        int granted = false, could_ask = false, r;

        /* With no polkit, or no answer from it, nothing is granted. */
        if (!sd_bus_message_is_method_error(reply, NULL) && sd_bus_message_enter_container(reply, 'r', "bba{ss}") >= 0)
                sd_bus_message_read(reply, "bb", &granted, &could_ask);

        if (granted)
                r = petition->handler(petition->call, petition->userdata, &error);
        else
                r = sd_bus_error_setf(&error,
                                      could_ask ? SD_BUS_ERROR_INTERACTIVE_AUTHORIZATION_REQUIRED :
                                                  SD_BUS_ERROR_ACCESS_DENIED,
                                      "Only root may do that, or a user whom polkit grants %s.", petition->action);
        if (r < 0)
                sd_bus_reply_method_errno(petition->call, r, &error);
        return 0;
}

int polkit_authorize(sd_bus_message *call, const char *action, sd_bus_message_handler_t handler, void *userdata,
                     sd_bus_error *error) {
        _cleanup_message_ sd_bus_message *question = NULL;
        _cleanup_(sd_bus_slot_unrefp) sd_bus_slot *slot = NULL;
        sd_bus *bus = sd_bus_message_get_bus(call);

        int r = sd_bus_query_sender_privilege(call, -1);
        if (r != 0)
                return r < 0 ? r : handler(call, userdata, error);

        r = sd_bus_message_new_method_call(bus, &question, AUTHORITY, "CheckAuthorization");
        if (r >= 0)
                r = sd_bus_message_append(question, "(sa{sv})sa{ss}us", "system-bus-name", 1, "name", "s",
                                          sd_bus_message_get_sender(call), action, 0,
                                          (uint32_t) (sd_bus_message_get_allow_interactive_authorization(call) > 0),
                                          "");
        if (r >= 0)
                r = sd_bus_call_async(bus, &slot, question, on_verdict, NULL, PATIENCE);
        if (r < 0)
                return r;

        Petition *petition = must(malloc(sizeof(Petition)));
        *petition = (Petition){ sd_bus_message_ref(call), action, handler, userdata };
        sd_bus_slot_set_userdata(slot, petition);
        sd_bus_slot_set_destroy_callback(slot, petition_free);
        sd_bus_slot_set_floating(slot, true);
        return 1;
}
