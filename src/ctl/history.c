#include <stdio.h>

#include "base/log.h"
#include "ctl/ctl.h"
#include "ctl/daemon-state.h"
#include "ctl/output.h"

/* Straight into the form that --json prints, which the text is made from too. */
static int read_entry(Arena *arena, sd_bus_message *m, Json *entry) {
        static const char *const names[] = { "result", "message", "cause", "remedy", "from", "to" };
        const char *text;
        Strings pods = {};
        uint64_t time;
        uint32_t moved;

        int r = sd_bus_message_read(m, "st", &text, &time);
        if (r < 0)
                return r;
        json_set_string(entry, "id", text);
        json_set_time(entry, "time", time);

        FOREACH_ELEMENT(name, names)
                if (r >= 0 && (r = sd_bus_message_read(m, "s", &text)) >= 0)
                        json_set_string(entry, *name, or_else(text, NULL));

        if (r >= 0 && (r = sd_bus_message_read(m, "u", &moved)) >= 0)
                json_set_number(entry, "pods_moved", moved);
        if (r >= 0 && (r = bus_read_strings(arena, m, &pods)) >= 0)
                json_set_strings(entry, "pods", pods);

        Json *seconds = json_make(entry, "seconds");
        if (r >= 0)
                r = sd_bus_message_enter_container(m, 'a', "(st)");
        while (r >= 0 && (r = sd_bus_message_read(m, "(st)", &text, &time)) > 0)
                json_set(seconds, text,
                         must(json_object_new_double_s((double) time / USEC_PER_SEC,
                                                       arena_printf(arena, "%.3f", (double) time / USEC_PER_SEC))));

        for (int i = 0; i < 2 && r >= 0; i++)
                r = sd_bus_message_exit_container(m);
        return r;
}

static void print_attempt(Arena *arena, Json *entry) {
        const char *result = json_string(entry, "result");
        JsonList items = json_items(arena, entry, "pods");
        Strings pods = {}, stays = {};
        size_t moved = (size_t) json_integer(entry, "pods_moved");

        FOREACH(pod, items)
                APPEND(arena, pods, json_string(*pod, ""));
        if (moved > pods.n)
                APPEND(arena, pods, arena_printf(arena, "and %zu more", moved - pods.n));

        for (size_t i = 0; i < state_names.n; i++) {
                Json *seconds = json_member(json_at(entry, "seconds"), state_names.items[i]);

                if (seconds)
                        APPEND(arena, stays,
                               arena_printf(arena, "%s %s", state_names.items[i],
                                            timespan_format(
                                                    arena, (usec_t) (json_object_get_double(seconds) * USEC_PER_SEC))));
        }

        print_field("Repair", COLOUR_NONE,
                    arena_printf(arena, "%s, %s", json_string(entry, "id"),
                                 with_age(arena, (usec_t) json_integer(entry, "time") * USEC_PER_SEC)));
        print_field("Cause", COLOUR_NONE, json_string(entry, "cause"));
        if (json_string(entry, "to"))
                print_field("Remedy", COLOUR_NONE,
                            arena_printf(arena, "%s, from %s to %s", json_string(entry, "remedy"),
                                         or_else(json_string(entry, "from"), "no module"), json_string(entry, "to")));
        print_field("Pods", COLOUR_NONE, strings_join(arena, pods, ", "));
        print_field("Time", COLOUR_NONE, strings_join(arena, stays, ", "));
        print_field("Result",
                    streq(result, "repaired") ? COLOUR_GOOD :
                    streq(result, "failed")   ? COLOUR_BAD :
                                                COLOUR_NONE,
                    result);
        print_field(NULL, COLOUR_NONE, json_string(entry, "message"));
}

int command_history(const Invocation *in) {
        _cleanup_bus_ sd_bus *bus = NULL;
        _cleanup_message_ sd_bus_message *reply = NULL;
        _cleanup_json_ Json *json = must(json_object_new_object());
        Json *entries = json_set_array(json, "repairs");

        if (daemon_connect(&bus) < 0 || daemon_ask(bus, "ListHistory", &reply) < 0)
                return EXIT_FAILURE;

        int r = sd_bus_message_enter_container(reply, 'a', "(" BUS_HISTORY_ENTRY ")");
        while (r >= 0 && (r = sd_bus_message_enter_container(reply, 'r', BUS_HISTORY_ENTRY)) > 0)
                r = read_entry(in->arena, reply, json_append(entries));
        if (r < 0)
                return log_error(EXIT_FAILURE, "Cannot read the service's history: %s.", strerror(-r));

        if (in->json) {
                print_json(TAKE_PTR(json));
                return EXIT_SUCCESS;
        }

        JsonList list = json_items(in->arena, json, "repairs");
        FOREACH(entry, list) {
                fputs(entry == list.items ? "" : "\n", stdout);
                print_attempt(in->arena, *entry);
        }
        if (list.n == 0)
                puts("There has been no repair yet.");
        return EXIT_SUCCESS;
}
