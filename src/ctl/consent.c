#include <stdio.h>

#include "base/log.h"
#include "ctl/consent.h"
#include "ctl/daemon-state.h"

/* The user_handle() of a process. Any other handle names a unit or a container. */
#define PROCESS_HANDLE_GLOB "[0-9]*@*[0-9]"

static bool ask_to_go_on(void) {
        char line[16] = "";

        fputs("Go on? [y/N] ", stderr);
        if (!fgets(line, sizeof line, stdin))
                return false;
        return matches(line, "[yY]\n [yY][eE][sS]\n");
}

static bool needs_consent(const char *handle) {
        /* The driver's own services are stopped without --stop-users. */
        return !isempty(handle) && value_of(&driver_services, handle) < 0;
}

/* Prints what would be stopped, from the reply to ListUsers. */
static int list_stops(Arena *arena, sd_bus_message *reply, Strings *handles) {
        int r = sd_bus_message_enter_container(reply, 'a', "(usssss)");
        if (r < 0)
                return r;

        for (;;) {
                const char *comm, *owner, *handle;
                uint32_t pid;

                r = sd_bus_message_read(reply, "(usssss)", &pid, &comm, NULL, NULL, &owner, &handle);
                if (r <= 0)
                        return r;
                if (!needs_consent(handle) || strings_contain(*handles, handle))
                        continue;

                if (handles->n == 0)
                        fputs("Once nothing else is in the way, this repair will:\n", stderr);
                if (matches(handle, PROCESS_HANDLE_GLOB))
                        fprintf(stderr, "  end %s (PID %u), and not start it again\n", comm, pid);
                else
                        fprintf(stderr, "  stop %s, and start it again afterwards\n", owner);
                APPEND(arena, *handles, arena_strdup(arena, handle));
        }
}

int consent_ask(const Invocation *in, sd_bus *bus, Strings *ret_handles) {
        _cleanup_message_ sd_bus_message *reply = NULL;
        Strings handles = {};

        int r = daemon_ask(bus, "ListUsers", &reply);
        if (r < 0)
                return r;

        r = list_stops(in->arena, reply, &handles);
        if (r < 0)
                return log_error(r, "Cannot read the service's list of users: %s.", strerror(-r));

        bool interactive = !in->yes && isatty(STDIN_FILENO);
        if (interactive && handles.n > 0) {
                if (!ask_to_go_on())
                        return log_error(-ECANCELED, "Nothing was requested.");
        }

        *ret_handles = handles;
        return 0;
}
