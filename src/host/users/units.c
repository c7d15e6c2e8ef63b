#include <systemd/sd-daemon.h>
#include <systemd/sd-journal.h>

#include "base/bus.h"
#include "host/users/launched.h"
#include "host/users/units.h"

#define UNIT_INTERFACE "org.freedesktop.systemd1.Unit"

typedef struct Listed {
        const char *name, *state, *object;
} Listed;

typedef LIST(Listed) Listing;

static bool is_up(const char *state) {
        return !matches(state, "inactive failed");
}

/* By names, systemd loads a unit that it has forgotten; by patterns, it lists what it has in memory. */
static int list_units(Arena *arena, sd_bus *bus, Strings names, bool by_patterns, Listing *listing) {
        _cleanup_message_ sd_bus_message *call = NULL, *reply = NULL;
        Listed unit;

        if (names.n == 0)
                return 0;

        int r = sd_bus_message_new_method_call(bus, &call, SYSTEMD_MANAGER,
                                               by_patterns ? "ListUnitsByPatterns" : "ListUnitsByNames");
        if (r >= 0 && by_patterns)
                r = sd_bus_message_append(call, "as", 0);
        if (r >= 0)
                r = bus_append_strings(call, names);
        if (r >= 0)
                r = sd_bus_call(bus, call, 0, NULL, &reply);
        if (r >= 0)
                r = sd_bus_message_enter_container(reply, 'a', "(ssssssouso)");

        while (r >= 0 && (r = sd_bus_message_read(reply, "(ssssssouso)", &unit.name, NULL, NULL, &unit.state, NULL,
                                                  NULL, &unit.object, &(uint32_t){ 0 }, NULL, NULL)) > 0)
                APPEND(arena, *listing,
                       { arena_strdup(arena, unit.name), arena_strdup(arena, unit.state),
                         arena_strdup(arena, unit.object) });
        return r;
}

static int read_dependants(Arena *arena, sd_bus *bus, const char *object, Unit *unit) {
        static const char *const properties[] = { "RequiredBy", "BoundBy", "ConsistsOf" };
        Listing listing = {};
        Strings names = {};

        FOREACH_ELEMENT(property, properties) {
                _cleanup_(freep) char **values = NULL;

                int r = sd_bus_get_property_strv(bus, SYSTEMD_BUS_NAME, object, UNIT_INTERFACE, *property, NULL,
                                                 &values);
                if (r < 0)
                        return r;

                for (char **value = values; value && *value; value++) {
                        strings_add(arena, &names, arena_strdup(arena, *value));
                        free(*value);
                }
        }

        int r = list_units(arena, bus, names, false, &listing);
        FOREACH(other, listing)
                if (is_up(other->state))
                        APPEND(arena, unit->dependants, other->name);
        return r;
}

/* systemd forgets when a unit stopped once nothing refers to it, which is the case for Ubuntu's static
 * nvidia-persistenced. The journal remembers. */
static usec_t last_logged(Arena *arena, const char *name) {
        _cleanup_(sd_journal_closep) sd_journal *journal = NULL;
        sd_id128_t boot;
        char id[SD_ID128_STRING_MAX];
        uint64_t time = 0;

        if (sd_id128_get_boot(&boot) >= 0 &&
            sd_journal_open(&journal, SD_JOURNAL_LOCAL_ONLY | SD_JOURNAL_SYSTEM) >= 0 &&
            sd_journal_add_match(journal, arena_printf(arena, "UNIT=%s", name), 0) >= 0 &&
            sd_journal_add_match(journal, arena_printf(arena, "_BOOT_ID=%s", sd_id128_to_string(boot, id)), 0) >= 0 &&
            sd_journal_add_match(journal, "_PID=1", 0) >= 0 && sd_journal_seek_tail(journal) >= 0 &&
            sd_journal_previous(journal) > 0)
                sd_journal_get_realtime_usec(journal, &time);
        return time;
}

static int read_active_unit(Arena *arena, sd_bus *bus, const char *object, Unit *unit, Usage *usage) {
        int r = read_dependants(arena, bus, object, unit);
        if (r < 0)
                return r;

        return launched_ask_systemd(arena, bus, object, unit, usage);
}

static int ask_systemd(Arena *arena, Strings globs, Usage *usage) {
        _cleanup_bus_ sd_bus *bus = NULL;
        Strings patterns = {}, always = {};
        Listing listing = {};

        strings_extend(arena, &patterns, globs);
        for (size_t i = 0; i < driver_services.n; i++)
                APPEND(arena, patterns, driver_services.items[i]);
        APPEND(arena, patterns, SLURM_UNIT);
        FOREACH(user, usage->users)
                if (user_is_service(user))
                        strings_add(arena, &always, user->unit);
        strings_add(arena, &always, PERSISTENCED_UNIT);

        int r = sd_bus_open_system(&bus);
        if (r >= 0)
                r = list_units(arena, bus, patterns, true, &listing);
        if (r >= 0)
                r = list_units(arena, bus, always, false, &listing);

        FOREACH(listed, listing) {
                Unit unit = { .name = listed->name,
                              .role = unit_role_by_name(listed->name),
                              .active = is_up(listed->state),
                              .failed = streq(listed->state, "failed") };

                /* Never ourselves, whatever StopUnits= matches. */
                if (r < 0 || usage_find_unit(usage, unit.name) || startswith(unit.name, "gpu-lockstep"))
                        continue;

                if (unit.active)
                        r = read_active_unit(arena, bus, listed->object, &unit, usage);
                else
                        r = sd_bus_get_property_trivial(bus, SYSTEMD_BUS_NAME, listed->object, UNIT_INTERFACE,
                                                        "InactiveEnterTimestamp", NULL, 't', &unit.stopped_at);
                if (!unit.active && unit.stopped_at == 0 && streq(unit.name, PERSISTENCED_UNIT))
                        unit.stopped_at = last_logged(arena, unit.name);
                APPEND(arena, usage->units, unit);
        }
        return r;
}

static void infer_from_users(Arena *arena, Usage *usage) {
        FOREACH(user, usage->users)
                if (user->unit && !user->container && !user->pod_uid && !usage_find_unit(usage, user->unit))
                        APPEND(arena, usage->units,
                               { .name = user->unit, .role = unit_role_by_name(user->unit), .active = true });
}

void units_scan(const Root *root, Strings globs, Usage *usage) {
        if (root_is_live(root) && sd_booted() > 0) {
                int r = ask_systemd(root->arena, globs, usage);
                if (r < 0)
                        APPEND(root->arena, usage->unreadable,
                               arena_printf(root->arena, "systemd's units (%s)", strerror(-r)));
        } else
                infer_from_users(root->arena, usage);

        launched_mark(usage);
}
