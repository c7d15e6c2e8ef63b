#include <stdio.h>

#include "base/log.h"
#include "ctl/ctl.h"
#include "ctl/daemon-state.h"
#include "ctl/output.h"
#include "ctl/schemas.h"

static int read_durations(Arena *arena, sd_bus_message *m, PastRepair *repair) {
        int r = sd_bus_message_enter_container(m, 'a', "(st)");
        if (r < 0)
                return r;

        for (;;) {
                StateDuration duration;

                r = sd_bus_message_read(m, "(st)", &duration.state, &duration.length);
                if (r < 0)
                        return r;
                if (r == 0)
                        return sd_bus_message_exit_container(m);

                APPEND(arena, repair->durations, duration);
        }
}

/* Reads the members of one BUS_HISTORY_ENTRY. */
static int read_repair(Arena *arena, sd_bus_message *m, PastRepair *repair) {
        const char **texts[] = {
                &repair->result, &repair->message, &repair->cause, &repair->remedy, &repair->from, &repair->to,
        };
        uint32_t pods_moved;

        int r = sd_bus_message_read(m, "st", &repair->id, &repair->time);
        if (r < 0)
                return r;

        FOREACH_ELEMENT(target, texts) {
                const char *text;

                r = sd_bus_message_read(m, "s", &text);
                if (r < 0)
                        return r;
                **target = or_else(text, NULL);
        }

        r = sd_bus_message_read(m, "u", &pods_moved);
        if (r < 0)
                return r;
        repair->pods_moved = pods_moved;

        r = bus_read_strings(arena, m, &repair->pods);
        if (r < 0)
                return r;

        return read_durations(arena, m, repair);
}

/* The texts live as long as the message. */
static int read_history(Arena *arena, sd_bus_message *m, HistoryOutput *history) {
        int r = sd_bus_message_enter_container(m, 'a', "(" BUS_HISTORY_ENTRY ")");
        if (r < 0)
                return r;

        for (;;) {
                PastRepair repair = {};

                r = sd_bus_message_enter_container(m, 'r', BUS_HISTORY_ENTRY);
                if (r <= 0)
                        return r;

                r = read_repair(arena, m, &repair);
                if (r < 0)
                        return r;

                r = sd_bus_message_exit_container(m);
                if (r < 0)
                        return r;

                APPEND(arena, history->repairs, repair);
        }
}

static const char *format_pods(Arena *arena, const PastRepair *repair) {
        Strings parts = {};

        strings_extend(arena, &parts, repair->pods);
        if (repair->pods_moved > repair->pods.n)
                APPEND(arena, parts, arena_printf(arena, "and %zu more", (size_t) repair->pods_moved - repair->pods.n));
        return strings_join(arena, parts, ", ");
}

/* In the order of the states. */
static const char *format_durations(Arena *arena, const PastRepair *repair) {
        Strings parts = {};

        FOREACH(state, state_names) {
                const StateDuration *found = NULL;

                FOREACH(duration, repair->durations)
                        if (streq(duration->state, *state))
                                found = duration;

                if (found)
                        APPEND(arena, parts,
                               arena_printf(arena, "%s %s", *state, timespan_format(arena, found->length)));
        }
        return strings_join(arena, parts, ", ");
}

static Colour colour_of(const char *result) {
        if (streq(result, "repaired"))
                return COLOUR_GOOD;
        if (streq(result, "failed"))
                return COLOUR_BAD;
        if (streq(result, "rolled-back"))
                return COLOUR_WARNING;
        return COLOUR_NONE;
}

static void print_repair(Arena *arena, const PastRepair *repair) {
        usec_t whole_seconds = repair->time - repair->time % USEC_PER_SEC;

        print_field("Repair", COLOUR_NONE, arena_printf(arena, "%s, %s", repair->id, with_age(arena, whole_seconds)));
        print_field("Cause", COLOUR_NONE, repair->cause);
        if (repair->to)
                print_field("Remedy", COLOUR_NONE,
                            arena_printf(arena, "%s, from %s to %s", repair->remedy, or_else(repair->from, "no module"),
                                         repair->to));
        print_field("Pods", COLOUR_NONE, format_pods(arena, repair));
        print_field("Time", COLOUR_NONE, format_durations(arena, repair));
        print_field("Result", colour_of(repair->result), repair->result);
        print_field(NULL, COLOUR_NONE, repair->message);
}

static void print_history(Arena *arena, const HistoryOutput *history) {
        if (history->repairs.n == 0)
                puts("There has been no repair yet.");

        for (size_t i = 0; i < history->repairs.n; i++) {
                if (i > 0)
                        putchar('\n');
                print_repair(arena, &history->repairs.items[i]);
        }
}

int command_history(const Invocation *in) {
        _cleanup_bus_ sd_bus *bus = NULL;
        _cleanup_message_ sd_bus_message *reply = NULL;
        HistoryOutput history = {};

        int r = daemon_connect(&bus);
        if (r < 0)
                return EXIT_FAILURE;

        r = daemon_ask(bus, "ListHistory", &reply);
        if (r < 0)
                return EXIT_FAILURE;

        r = read_history(in->arena, reply, &history);
        if (r < 0)
                return log_error(EXIT_FAILURE, "Cannot read the service's history: %s.", strerror(-r));

        if (in->json)
                print_json(history_output_encode(in->arena, &history));
        else
                print_history(in->arena, &history);
        return EXIT_SUCCESS;
}
