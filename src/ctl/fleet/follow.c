#include <stdio.h>

#include "ctl/fleet/fleet.h"
#include "ctl/fleet/poller.h"
#include "ctl/output.h"

#define CLEAR_SCREEN "\033[H\033[2J"

/* The nodes need a moment to answer a change, such as an approval that was made just before the wait. */
#define SETTLE_TIME (3 * USEC_PER_SEC)
/* While one node needs a person, another may be about to take a slot. It yields for up to 10 seconds first. */
#define STANDSTILL_TIME (15 * USEC_PER_SEC)

typedef enum Course {
        COURSE_GOES_ON,
        COURSE_ENDED,
        COURSE_STOPPED,    /* nothing happens until a person acts */
        COURSE_STANDSTILL, /* the same, unless one of the nodes that wait is about to begin */
} Course;

typedef struct Screen {
        Arena *arena;
        const char *shown; /* as JSON */
} Screen;

static void screen_done(Screen *screen) {
        arena_replace(&screen->arena, NULL);
}

/* Returns whether the output differs from the last. */
static bool screen_update(Screen *screen, const FleetOutput *output) {
        _cleanup_json_ Json *json = codec_encode(&fleet_output_schema, output);
        const char *text = json_format(json, false);

        if (streq(text, screen->shown))
                return false;

        arena_replace(&screen->arena, arena_new());
        screen->shown = arena_strdup(screen->arena, text);
        return true;
}

/* A terminal is redrawn. Anything else gets one entry for each change. */
static void show(const Invocation *in, Screen *screen, const FleetOutput *output) {
        bool is_first = !screen->shown;

        if (!screen_update(screen, output))
                return;

        if (in->json)
                fleet_print(in, output);
        else {
                if (isatty(STDOUT_FILENO) && !streq(getenv("TERM"), "dumb"))
                        fputs(CLEAR_SCREEN, stdout);
                else if (!is_first)
                        putchar('\n');
                fleet_print_progress(screen->arena, output);
        }
        fflush(stdout);
}

static bool is_busy(const Member *member) {
        return member->has_request || member->outlook == OUTLOOK_BUSY;
}

static bool is_moving(const Member *member) {
        return member->slot && !member->counts_as_failed && !member->gone;
}

static bool needs_person(const Member *member) {
        if (member->counts_as_failed || member->gone || member->outlook == OUTLOOK_NEEDS_PERSON)
                return true;

        /* What it last said may stand for ever. */
        return is_busy(member) && !member->ready && !member->slot;
}

static Course course_of(const Fleet *fleet, const FleetOutput *output) {
        bool some_need_person = false;
        bool some_are_busy = false;

        if (pools_have_soaking_canary(output->pools))
                return COURSE_GOES_ON;

        FOREACH(member, fleet->members) {
                if (is_moving(member))
                        return COURSE_GOES_ON;

                if (needs_person(member))
                        some_need_person = true;
                else if (is_busy(member))
                        some_are_busy = true;
        }

        FOREACH(warning, output->warnings)
                if (warning->holds_rollout)
                        some_need_person = true;

        if (output->rollout == FLEET_HALTED || output->rollout == FLEET_NOT_ENROLLED)
                return COURSE_STOPPED;
        if (some_need_person)
                return some_are_busy ? COURSE_STANDSTILL : COURSE_STOPPED;
        return some_are_busy ? COURSE_GOES_ON : COURSE_ENDED;
}

static usec_t time_to_confirm(Course course) {
        if (course == COURSE_GOES_ON)
                return USEC_INFINITY;
        return course == COURSE_STANDSTILL ? STANDSTILL_TIME : SETTLE_TIME;
}

static bool some_nodes_stay_behind(FleetPools pools) {
        FOREACH(pool, pools)
                if (pool->version && pool->upgraded < pool->nodes)
                        return true;
        return false;
}

static int conclude(const Invocation *in, Course course, const FleetOutput *output) {
        if (in->json)
                fleet_print(in, output);
        else if (course == COURSE_ENDED && some_nodes_stay_behind(output->pools))
                puts("\nNo node has anything to do now. For why some keep their driver: lockstepctl fleet");
        else if (course == COURSE_ENDED)
                puts("\nNo node has anything left to do.");
        else
                puts("\nThe rollout needs a person. For every node's reason: lockstepctl fleet");

        return course == COURSE_ENDED ? EXIT_SUCCESS : EXIT_PROBLEM;
}

static int follow(const Invocation *in, BlockingClient *api, bool until_end) {
        _cleanup_(screen_done) Screen screen = {};
        Poller poller = poller_start(in);
        Course course = COURSE_GOES_ON;
        usec_t course_since = 0;

        do {
                _cleanup_(arena_freep) Arena *arena = arena_new();
                Error error;
                Fleet fleet;

                int r = fleet_read(arena, api, &fleet, &error);
                if (poller_note(&poller, r, &error) < 0)
                        return EXIT_FAILURE;
                if (r < 0)
                        continue;

                r = fleet_check_member(&fleet, in->node);
                if (r < 0)
                        return EXIT_FAILURE;

                FleetOutput output = fleet_summarize(&fleet, in->node);
                /* A script that waits gets one object, at the end. */
                if (!until_end || !in->json)
                        show(in, &screen, &output);
                if (ferror(stdout))
                        return EXIT_FAILURE;

                Course now = course_of(&fleet, &output);
                if (now != course) {
                        course = now;
                        course_since = poller.last_answer;
                }
                if (until_end && poller.last_answer - course_since >= time_to_confirm(course))
                        return conclude(in, course, &output);
        } while (poller_sleep(&poller) >= 0);

        return EXIT_UNKNOWN;
}

int fleet_watch(const Invocation *in, BlockingClient *api) {
        return follow(in, api, false);
}

int fleet_wait(const Invocation *in, BlockingClient *api) {
        return follow(in, api, true);
}
