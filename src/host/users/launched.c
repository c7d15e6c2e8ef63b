#include <inttypes.h>

#include "base/root.h"
#include "host/users/launched.h"
#include "host/users/systemd-link.h"

static int read_role(Arena *arena, sd_bus *bus, const char *object, Unit *unit) {
        _cleanup_message_ sd_bus_message *reply = NULL;

        int r = sd_bus_call_method(bus, SYSTEMD_BUS_NAME, object, SERVICE_INTERFACE, "GetProcesses", NULL, &reply,
                                   NULL);
        if (r < 0)
                return r;

        r = sd_bus_message_enter_container(reply, 'a', "(sus)");
        if (r < 0)
                return r;

        for (;;) {
                const char *comm = NULL;
                uint32_t pid;

                r = sd_bus_message_read(reply, "(sus)", NULL, &pid, NULL);
                if (r <= 0)
                        return r;

                root_read_line(&(Root){ .arena = arena }, arena_printf(arena, "/proc/%" PRIu32 "/comm", pid), &comm);

                /* The roles are in order of precedence. */
                UnitRole role = unit_role_by_program(comm);
                if (role > unit->role)
                        unit->role = role;
        }
}

/* To end it would be to stop the unit, and with it others' logins or jobs. */
static void mark_indispensable(const Unit *unit, uint32_t main_pid, Usage *usage) {
        FOREACH(user, usage->users)
                if (user->pid == main_pid && unit->role != ROLE_WORK)
                        user->indispensable = true;
}

/* With KillMode=process or none, stopping a service leaves all but its main process running. */
static int mark_survivors(sd_bus *bus, const char *object, const Unit *unit, uint32_t main_pid, Usage *usage) {
        _cleanup_(freep) char *kill_mode = NULL;

        int r = sd_bus_get_property_string(bus, SYSTEMD_BUS_NAME, object, SERVICE_INTERFACE, "KillMode", NULL,
                                           &kill_mode);
        if (r < 0)
                return r;
        if (!matches(kill_mode, "process none"))
                return 0;

        /* A service that uses the driver itself has to stop anyway, and the others are its workers. */
        FOREACH(user, usage->users)
                if (user->pid == main_pid)
                        return 0;

        FOREACH(user, usage->users)
                if (user_is_service(user) && streq(user->unit, unit->name))
                        user->launched = true;
        return 0;
}

static bool runs_container(const Usage *usage, const Unit *unit) {
        FOREACH(user, usage->users)
                if (streq(user->container_unit, unit->name) && user->stop_blocker != STOP_BLOCKER_SHARED_UNIT)
                        return true;
        return false;
}

int launched_ask_systemd(Arena *arena, sd_bus *bus, const char *object, Unit *unit, Usage *usage) {
        uint32_t main_pid;

        if (!endswith(unit->name, ".service"))
                return 0;
        if (value_of(&driver_services, unit->name) >= 0)
                return 0;
        /* An sshd or a cron in there is the container's, and not the host's. */
        if (runs_container(usage, unit))
                return 0;

        int r = read_role(arena, bus, object, unit);
        if (r < 0)
                return r;

        r = sd_bus_get_property_trivial(bus, SYSTEMD_BUS_NAME, object, SERVICE_INTERFACE, "MainPID", NULL, 'u',
                                        &main_pid);
        if (r < 0)
                return r;

        mark_indispensable(unit, main_pid, usage);
        return mark_survivors(bus, object, unit, main_pid, usage);
}

void launched_mark(Usage *usage) {
        FOREACH(user, usage->users) {
                if (!user_is_service(user))
                        continue;

                const Unit *unit = usage_find_unit(usage, user->unit);
                if (!unit)
                        continue;

                if (unit->role != ROLE_WORK || !unit->active || unit->transient)
                        user->launched = true;
        }
}
