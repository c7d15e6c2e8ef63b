#include <inttypes.h>
#include <pwd.h>
#include <stdio.h>

#include "base/log.h"
#include "ctl/consent.h"
#include "ctl/daemon-state.h"
#include "host/users/bystanders.h"

#define BYSTANDERS_SHOWN ((size_t) 30)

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

static int list_users(Arena *arena, sd_bus *bus, Strings *handles) {
        _cleanup_message_ sd_bus_message *reply = NULL;

        int r = daemon_ask(bus, "ListUsers", &reply);
        if (r < 0)
                return r;

        r = list_stops(arena, reply, handles);
        if (r < 0)
                return log_error(r, "Cannot read the service's list of users: %s.", strerror(-r));
        return handles->n > 0;
}

static void print_bystander(Arena *arena, const Bystander *bystander) {
        const Process *process = &bystander->process;
        const struct passwd *account = getpwuid((uid_t) process->uid);
        const char *user = account ? account->pw_name : arena_printf(arena, "UID %" PRIu64, process->uid);
        const char *line = arena_printf(arena, "%s (PID %" PRIu64 ") of %s, in %s", process->comm, process->pid, user,
                                        bystander->owner);

        fprintf(stderr, "  %s\n", text_printable(arena, line));
}

static int list_bystanders(const Invocation *in) {
        Bystanders bystanders;

        int r = bystanders_find(&in->root, &bystanders);
        if (r < 0)
                return log_error(r, "Cannot tell what a reboot would end: /proc: %s.", strerror(-r));
        if (bystanders.n == 0)
                return 0;

        fputs("The reboot waits only for GPU work. It will end these, and all that starts until then:\n", stderr);
        for (size_t i = 0; i < MIN(bystanders.n, BYSTANDERS_SHOWN); i++)
                print_bystander(in->arena, bystanders.items + i);
        if (bystanders.n > BYSTANDERS_SHOWN)
                fprintf(stderr, "  and %zu more\n", bystanders.n - BYSTANDERS_SHOWN);
        return 1;
}

int consent_ask(const Invocation *in, sd_bus *bus, Options *options) {
        bool ends_work = false;
        int r;

        if (options->stop_users) {
                r = list_users(in->arena, bus, &options->users);
                if (r < 0)
                        return r;
                ends_work = r > 0;
        }

        if (options->reboot) {
                r = list_bystanders(in);
                if (r < 0)
                        return r;
                ends_work |= r > 0;
        }

        bool is_interactive = !in->yes && isatty(STDIN_FILENO);
        if (ends_work && is_interactive && !ask_to_go_on())
                return log_error(-ECANCELED, "Nothing was requested.");
        return 0;
}
