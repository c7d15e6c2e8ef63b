#include <stdio.h>

#include "base/log.h"
#include "ctl/consent.h"
#include "ctl/daemon-state.h"

static bool is_agreed(void) {
        char line[16] = "";

        fputs("Go on? [y/N] ", stderr);
        return fgets(line, sizeof line, stdin) && matches(line, "[yY]\n [yY][eE][sS]\n");
}

int consent_ask(const Invocation *in, sd_bus *bus, Strings *ret_handles) {
        _cleanup_message_ sd_bus_message *reply = NULL;
        const char *comm, *owner, *handle;
        Strings handles = {};
        uint32_t pid;

        int r = daemon_ask(bus, "ListUsers", &reply);
        if (r < 0)
                return r;

        r = sd_bus_message_enter_container(reply, 'a', "(usssss)");
        while (r >= 0 && (r = sd_bus_message_read(reply, "(usssss)", &pid, &comm, NULL, NULL, &owner, &handle)) > 0) {
                if (isempty(handle) || strings_contain(handles, handle) || value_of(&driver_services, handle) >= 0)
                        continue;

                if (handles.n == 0)
                        fputs("Once nothing else is in the way, this repair will:\n", stderr);
                if (matches(handle, "[0-9]*@*[0-9]"))
                        fprintf(stderr, "  end %s (PID %u), and not start it again\n", comm, pid);
                else
                        fprintf(stderr, "  stop %s, and start it again afterwards\n", owner);
                APPEND(in->arena, handles, arena_strdup(in->arena, handle));
        }
        if (r < 0)
                return log_error(r, "Cannot read the service's list of users: %s.", strerror(-r));

        if (handles.n > 0 && !in->yes && isatty(STDIN_FILENO) && !is_agreed())
                return log_error(-ECANCELED, "Nothing was requested.");

        *ret_handles = handles;
        return 0;
}
