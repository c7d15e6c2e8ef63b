#include <stdio.h>

#include "base/log.h"
#include "ctl/daemon-state.h"
#include "ctl/follower.h"
#include "ctl/output.h"

/* An upgrade of our own package restarts the daemon, and the repair goes on. */
#define RESTART_TIMEOUT USEC_PER_MINUTE
#define POLL_INTERVAL (5 * USEC_PER_SEC)

static void set_result(Follower *f, const char *result, const char *message) {
        f->result = arena_strdup(f->in->arena, result);
        f->message = arena_strdup(f->in->arena, message);
}

static int on_finished(sd_bus_message *message, void *userdata, sd_bus_error *error) {
        Follower *f = userdata;
        const char *id, *result, *text;

        if (f->result)
                return 0;

        int r = sd_bus_message_read(message, "sss", &id, &result, &text);
        if (r < 0)
                return 0;

        if (streq(id, f->id))
                set_result(f, result, text);
        return 0;
}

static int add_matches(Follower *f, sd_bus *bus) {
        int r = sd_bus_match_signal(bus, NULL, LOCKSTEP_MANAGER, "RepairFinished", on_finished, f);
        if (r < 0)
                return r;

        /* It needs no callback: it only ends the wait, and the state is then read again. */
        return sd_bus_match_signal(bus, NULL, LOCKSTEP_BUS_NAME, LOCKSTEP_BUS_PATH, NULL, "PropertiesChanged", NULL,
                                   NULL);
}

int follower_subscribe(Follower *f, sd_bus *bus) {
        int r = add_matches(f, bus);
        if (r < 0)
                return log_error(r, "Cannot listen to the service: %s.", strerror(-r));
        return 0;
}

static void show_reason(Follower *f, const DaemonState *s) {
        if (!streq(s->state, f->shown_state)) {
                print_field(s->state, COLOUR_NONE, s->reason);
                f->shown_state = arena_strdup(f->in->arena, s->state);
        } else if (!streq(s->reason, f->shown_reason))
                print_field(NULL, COLOUR_NONE, s->reason);
}

static void show_blockers(Follower *f, Blockers blockers) {
        Arena *arena = f->in->arena;
        bool first_time = f->shown_blockers.n == 0;

        FOREACH(blocker, blockers) {
                if (strings_contain(f->shown_blockers, blocker->message))
                        continue;

                APPEND(arena, f->shown_blockers, arena_strdup(arena, blocker->message));
                print_field("blocked", COLOUR_WARNING, blocker->message);
                print_field(NULL, COLOUR_NONE, blocker->advice);
                /* The next reason needs its label again, or it would read as part of this blocker. */
                f->shown_state = NULL;
        }

        if (first_time && isatty(STDOUT_FILENO))
                print_field(NULL, COLOUR_NONE, "(Ctrl-C stops watching. The request stands.)");
}

static void show_progress(Follower *f, const DaemonState *s) {
        if (f->in->json)
                return;
        if (isempty(s->reason) || streq(s->state, "idle"))
                return;

        if (s->blockers.n > 0)
                show_blockers(f, s->blockers);
        else
                show_reason(f, s);

        f->shown_reason = arena_strdup(f->in->arena, s->reason);
        fflush(stdout);
}

static int poll_state(Follower *f, sd_bus *bus, sd_bus_error *error) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        DaemonState s;

        int r = daemon_state_read(arena, bus, &s, error);
        if (r < 0)
                return r;

        /* The RepairFinished signal may have been missed. */
        bool finished = streq(s.last.id, f->id) && s.last.time >= f->requested;
        if (finished)
                set_result(f, s.last.result, s.last.message);
        else
                show_progress(f, &s);
        return 0;
}

/* Waits for a signal, for the poll interval at most, and then dispatches all that are queued. */
static int await_signals(Follower *f, sd_bus *bus) {
        int r = sd_bus_process(bus, NULL);
        if (r < 0)
                return r;

        if (r == 0) {
                r = sd_bus_wait(bus, POLL_INTERVAL);
                if (r < 0)
                        return r;
        }

        while (!f->result) {
                r = sd_bus_process(bus, NULL);
                if (r <= 0)
                        return r;
        }
        return 0;
}

int follower_wait(Follower *f, sd_bus *bus) {
        usec_t last_answer = clock_now(CLOCK_MONOTONIC);

        assert(f->id);

        while (!f->result) {
                _cleanup_bus_error_ sd_bus_error error = SD_BUS_ERROR_NULL;

                int r = poll_state(f, bus, &error);
                if (r >= 0)
                        last_answer = clock_now(CLOCK_MONOTONIC);
                else if (clock_now(CLOCK_MONOTONIC) > last_answer + RESTART_TIMEOUT)
                        return daemon_log_failure(r, &error);

                if (f->result)
                        break;

                r = await_signals(f, bus);
                if (r < 0)
                        return log_error(r, "Lost the system bus: %s. The repair goes on.", strerror(-r));
        }
        return 0;
}
