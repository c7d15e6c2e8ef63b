#include <stdio.h>

#include "base/log.h"
#include "ctl/daemon-state.h"
#include "ctl/follower.h"
#include "ctl/output.h"

/* An upgrade of our own package restarts the daemon, and the repair goes on. */
#define RESTART_TIMEOUT USEC_PER_MINUTE
#define POLL_INTERVAL (5 * USEC_PER_SEC)

void follower_done(Follower *f) {
        arena_replace(&f->state_arena, NULL);
}

static void set_result(Follower *f, const char *result, const char *message) {
        f->result = arena_strdup(f->in->arena, result);
        f->message = arena_strdup(f->in->arena, message);
}

static int on_finished(sd_bus_message *message, void *userdata, sd_bus_error *error) {
        Follower *f = userdata;
        const char *id, *result, *text;

        if (!f->id || f->result)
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

        if (first_time && f->id && isatty(STDOUT_FILENO))
                print_field(NULL, COLOUR_NONE, "(Ctrl-C stops watching. The request stands.)");
}

static void show_progress(Follower *f, const DaemonState *s) {
        if (f->in->json || f->is_quiet)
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

bool follower_attempt_has_ended(Follower *f, const DaemonState *s) {
        assert(f->id);

        /* The RepairFinished signal may have been missed, and it has no private details. */
        bool is_other_result = f->result && !streq(f->result, s->last.result);
        if (!is_other_result && streq(s->last.id, f->id) && s->last.time >= f->requested)
                set_result(f, s->last.result, s->last.message);
        return f->result;
}

static int read_state(Follower *f, sd_bus *bus, sd_bus_error *error) {
        _cleanup_(arena_freep) Arena *arena = arena_new();

        int r = daemon_state_read(arena, bus, &f->state, error);
        if (r < 0)
                return r;

        arena_replace(&f->state_arena, TAKE_PTR(arena));
        return 0;
}

/* Waits for a signal, for so long at most, and then dispatches all that are queued. */
static int await_signals(sd_bus *bus, usec_t longest) {
        int r = sd_bus_process(bus, NULL);
        if (r < 0)
                return r;

        if (r == 0) {
                r = sd_bus_wait(bus, longest);
                if (r < 0)
                        return r;
        }

        do
                r = sd_bus_process(bus, NULL);
        while (r > 0);
        return r;
}

static int log_timeout(const Follower *f) {
        return log_error(EXIT_UNKNOWN,
                         "--timeout has passed, and the state is %s. The service goes on. See: lockstepctl status",
                         or_else(f->state.state, "unknown"));
}

int follower_wait(Follower *f, sd_bus *bus) {
        usec_t last_answer = clock_now(CLOCK_MONOTONIC);

        while (!f->result) {
                _cleanup_bus_error_ sd_bus_error error = SD_BUS_ERROR_NULL;

                int r = read_state(f, bus, &error);
                usec_t now = clock_now(CLOCK_MONOTONIC);

                if (r >= 0) {
                        if (f->is_over(f, &f->state))
                                return EXIT_SUCCESS;
                        show_progress(f, &f->state);
                        last_answer = now;
                } else if (now > last_answer + RESTART_TIMEOUT) {
                        daemon_log_failure(r, &error);
                        return EXIT_FAILURE;
                }

                if (now >= f->in->deadline)
                        return log_timeout(f);

                r = await_signals(bus, MIN(POLL_INTERVAL, f->in->deadline - now));
                if (r < 0)
                        return log_error(EXIT_FAILURE, "Lost the system bus: %s. The repair goes on.", strerror(-r));
        }
        return EXIT_SUCCESS;
}
