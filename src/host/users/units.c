#include <systemd/sd-daemon.h>
#include <systemd/sd-journal.h>

#include "base/bus.h"
#include "host/users/launched.h"
#include "host/users/systemd-link.h"
#include "host/users/units.h"

/* name, description, load state, active state, sub-state, followed unit, object, job ID, job type, job object */
#define LISTED_UNIT "(ssssssouso)"

bool unit_state_is_up(const char *state) {
        return !matches(state, "inactive failed");
}

/* Sends a ListUnits*() call with the names as its last argument, and appends the reply to the listing. */
static int list_units(Arena *arena, sd_bus *bus, sd_bus_message *call, Strings names, Listing *listing) {
        _cleanup_message_ sd_bus_message *reply = NULL;

        int r = bus_append_strings(call, names);
        if (r < 0)
                return r;

        r = sd_bus_call(bus, call, 0, NULL, &reply);
        if (r < 0)
                return r;

        r = sd_bus_message_enter_container(reply, 'a', LISTED_UNIT);
        if (r < 0)
                return r;

        for (;;) {
                const char *name, *state, *object;
                uint32_t job_id;

                r = sd_bus_message_read(reply, LISTED_UNIT, &name, NULL, NULL, &state, NULL, NULL, &object, &job_id,
                                        NULL, NULL);
                if (r <= 0)
                        return r;

                Listed unit = {
                        .name = arena_strdup(arena, name),
                        .state = arena_strdup(arena, state),
                        .object = arena_strdup(arena, object),
                };
                APPEND(arena, *listing, unit);
        }
}

/* systemd loads any of these units that it does not have in memory. */
static int list_units_by_names(Arena *arena, sd_bus *bus, Strings names, Listing *listing) {
        _cleanup_message_ sd_bus_message *call = NULL;

        if (names.n == 0)
                return 0;

        int r = sd_bus_message_new_method_call(bus, &call, SYSTEMD_MANAGER, "ListUnitsByNames");
        if (r < 0)
                return r;

        return list_units(arena, bus, call, names, listing);
}

int units_list_by_patterns(Arena *arena, sd_bus *bus, Strings patterns, Listing *listing) {
        _cleanup_message_ sd_bus_message *call = NULL;

        /* With no pattern, it would list every unit. */
        assert(patterns.n > 0);

        int r = sd_bus_message_new_method_call(bus, &call, SYSTEMD_MANAGER, "ListUnitsByPatterns");
        if (r < 0)
                return r;

        /* An empty list of states means any state. */
        r = sd_bus_message_append(call, "as", 0);
        if (r < 0)
                return r;

        return list_units(arena, bus, call, patterns, listing);
}

int unit_read_strings(Arena *arena, sd_bus *bus, const char *object, const char *interface, const char *property,
                      Strings *list) {
        _cleanup_(freep) char **values = NULL;

        int r = sd_bus_get_property_strv(bus, SYSTEMD_BUS_NAME, object, interface, property, NULL, &values);
        if (r < 0)
                return r;
        if (!values)
                return 0;

        for (char **value = values; *value; value++) {
                strings_add(arena, list, arena_strdup(arena, *value));
                free(*value);
        }
        return 0;
}

int unit_read_dependants(Arena *arena, sd_bus *bus, const char *object, Unit *unit) {
        static const char *const properties[] = { "RequiredBy", "BoundBy", "ConsistsOf" };
        Listing listing = {};
        Strings names = {};

        FOREACH_ELEMENT(property, properties) {
                int r = unit_read_strings(arena, bus, object, UNIT_INTERFACE, *property, &names);
                if (r < 0)
                        return r;
        }

        int r = list_units_by_names(arena, bus, names, &listing);
        if (r < 0)
                return r;

        FOREACH(other, listing)
                if (unit_state_is_up(other->state))
                        APPEND(arena, unit->dependants, other->name);
        return 0;
}

/* When systemd last logged about the unit in this boot, or 0. */
static usec_t last_logged(Arena *arena, const char *name) {
        _cleanup_(sd_journal_closep) sd_journal *journal = NULL;
        char boot_text[SD_ID128_STRING_MAX];
        sd_id128_t boot;
        uint64_t time = 0;

        if (sd_id128_get_boot(&boot) < 0)
                return 0;
        if (sd_journal_open(&journal, SD_JOURNAL_LOCAL_ONLY | SD_JOURNAL_SYSTEM) < 0)
                return 0;

        const char *fields[] = {
                arena_printf(arena, "UNIT=%s", name),
                arena_printf(arena, "_BOOT_ID=%s", sd_id128_to_string(boot, boot_text)),
                "_PID=1",
        };
        FOREACH_ELEMENT(field, fields)
                if (sd_journal_add_match(journal, *field, 0) < 0)
                        return 0;

        if (sd_journal_seek_tail(journal) < 0)
                return 0;
        if (sd_journal_previous(journal) <= 0)
                return 0;

        sd_journal_get_realtime_usec(journal, &time);
        return time;
}

static int read_inactive_unit(Arena *arena, sd_bus *bus, const char *object, Unit *unit) {
        int r = sd_bus_get_property_trivial(bus, SYSTEMD_BUS_NAME, object, UNIT_INTERFACE, "InactiveEnterTimestamp",
                                            NULL, 't', &unit->stopped_at);

        /* systemd forgets when a unit stopped once nothing refers to it, which is the case for Ubuntu's static
         * nvidia-persistenced. The journal remembers. */
        if (unit->stopped_at == 0 && streq(unit->name, PERSISTENCED_UNIT))
                unit->stopped_at = last_logged(arena, unit->name);
        return r;
}

static int read_active_unit(Arena *arena, sd_bus *bus, const char *object, Unit *unit, Usage *usage) {
        int is_transient;

        int r = sd_bus_get_property_trivial(bus, SYSTEMD_BUS_NAME, object, UNIT_INTERFACE, "Transient", NULL, 'b',
                                            &is_transient);
        if (r < 0)
                return r;
        unit->transient = is_transient;

        r = unit_read_dependants(arena, bus, object, unit);
        if (r < 0)
                return r;

        return launched_ask_systemd(arena, bus, object, unit, usage);
}

/* The unit is added even if some of it cannot be read. */
static int add_unit(Arena *arena, sd_bus *bus, const Listed *listed, Usage *usage) {
        Unit unit = {
                .name = listed->name,
                .role = unit_role_by_name(listed->name),
                .active = unit_state_is_up(listed->state),
                .failed = streq(listed->state, "failed"),
        };
        int r;

        if (unit.active)
                r = read_active_unit(arena, bus, listed->object, &unit, usage);
        else
                r = read_inactive_unit(arena, bus, listed->object, &unit);

        APPEND(arena, usage->units, unit);
        return r;
}

static Strings wanted_patterns(Arena *arena, Strings globs) {
        Strings patterns = {};

        strings_extend(arena, &patterns, globs);
        for (size_t i = 0; i < driver_services.n; i++)
                APPEND(arena, patterns, driver_services.items[i]);
        APPEND(arena, patterns, SLURM_UNIT);
        return patterns;
}

static Strings wanted_names(Arena *arena, const Usage *usage) {
        Strings names = {};

        FOREACH(user, usage->users) {
                if (user_is_service(user))
                        strings_add(arena, &names, user->unit);
                if (user->container_unit && !unit_is_users(user->container_unit))
                        strings_add(arena, &names, user->container_unit);
        }
        strings_add(arena, &names, PERSISTENCED_UNIT);
        return names;
}

static int ask_systemd(Arena *arena, Strings globs, Usage *usage) {
        _cleanup_bus_ sd_bus *bus = NULL;
        Listing listing = {};

        int r = sd_bus_open_system(&bus);
        if (r < 0)
                return r;

        r = units_list_by_patterns(arena, bus, wanted_patterns(arena, globs), &listing);
        if (r < 0)
                return r;

        r = list_units_by_names(arena, bus, wanted_names(arena, usage), &listing);
        if (r < 0)
                return r;

        FOREACH(listed, listing) {
                if (usage_find_unit(usage, listed->name))
                        continue;
                /* Never our own units, whatever StopUnits= matches. */
                if (startswith(listed->name, "gpu-lockstep"))
                        continue;

                r = add_unit(arena, bus, listed, usage);
                if (r < 0)
                        return r;
        }
        return 0;
}

static void infer_from_users(Arena *arena, Usage *usage) {
        FOREACH(user, usage->users) {
                if (!user->unit)
                        continue;
                if (user->container || user->pod_uid)
                        continue;
                if (usage_find_unit(usage, user->unit))
                        continue;

                APPEND(arena, usage->units,
                       { .name = user->unit, .role = unit_role_by_name(user->unit), .active = true });
        }
}

void units_scan(const Root *root, Strings globs, Usage *usage) {
        bool has_systemd = root_is_live(root) && sd_booted() > 0;

        if (has_systemd) {
                int r = ask_systemd(root->arena, globs, usage);
                if (r < 0)
                        APPEND(root->arena, usage->unreadable,
                               arena_printf(root->arena, "systemd's units (%s)", strerror(-r)));
        } else
                infer_from_users(root->arena, usage);

        launched_mark(usage);
}
