#include "core/repair/route.h"
#include "core/plan/plan.h"

static void add_disruptive(Arena *arena, Route route, Steps *steps) {
        APPEND(arena, *steps, STEP_CHECK_HOST);
        APPEND(arena, *steps, STEP_CLOSE);
        APPEND(arena, *steps, STEP_CHECK_PLAN);
        if (route.drains)
                APPEND(arena, *steps, STEP_DRAIN);
        APPEND(arena, *steps, STEP_AWAIT_BLOCKERS);
        if (route.evacuates)
                APPEND(arena, *steps, STEP_EVACUATE);

        /* A reboot takes the agents down by itself. */
        if (route.remedy == REMEDY_RELOAD)
                APPEND(arena, *steps, STEP_PAUSE_AGENTS);
        APPEND(arena, *steps, STEP_STOP_CONTAINERS);
        APPEND(arena, *steps, STEP_END_PROCESSES);

        /* The baseline needs the GPUs free, and Fabric Manager still running. */
        if (route.installs) {
                APPEND(arena, *steps, STEP_STOP_WORKLOADS);
                APPEND(arena, *steps, STEP_TAKE_BASELINE);
        }

        /* The driver forgets them when nvidia-persistenced lets go of it. */
        APPEND(arena, *steps, STEP_READ_SETTINGS);
        APPEND(arena, *steps, STEP_STOP_UNITS);

        /* The slot comes before the agents: once they are evicted, we race their replacements. */
        APPEND(arena, *steps, STEP_PIN_SLOT);
        if (route.installs) {
                APPEND(arena, *steps, route.rolls_back ? STEP_ROLL_BACK : STEP_INSTALL);
                APPEND(arena, *steps, STEP_CONFIRM_INSTALL);
        }

        if (route.remedy == REMEDY_REBOOT) {
                APPEND(arena, *steps, STEP_REBUILD_INITRAMFS);
                APPEND(arena, *steps, STEP_EVICT_AGENTS);
                APPEND(arena, *steps, STEP_REBOOT);
        } else {
                APPEND(arena, *steps, STEP_EVICT_AGENTS);
                APPEND(arena, *steps, STEP_RELOAD);
        }
}

static void add_live(Arena *arena, Route route, Steps *steps) {
        if (route.installs)
                APPEND(arena, *steps, STEP_INSTALL_LIVE);
        else if (route.remedy == REMEDY_LOAD)
                APPEND(arena, *steps, STEP_LOAD);
        else
                APPEND(arena, *steps, STEP_REFRESH);
}

static void add_validation(Arena *arena, Steps *steps) {
        APPEND(arena, *steps, STEP_AWAIT_MODULE);
        /* Services and hooks come before the check, which regenerates CDI specs: these list sockets and partitions. */
        APPEND(arena, *steps, STEP_START_SERVICES);
        APPEND(arena, *steps, STEP_RESTORE_SETTINGS);
        APPEND(arena, *steps, STEP_LOADED_HOOKS);
        APPEND(arena, *steps, STEP_CHECK_DRIVER);
        APPEND(arena, *steps, STEP_CHECK_PARTITIONS);
        APPEND(arena, *steps, STEP_PROVE);
        APPEND(arena, *steps, STEP_VALIDATE_HOOKS);
        APPEND(arena, *steps, STEP_ACCEPT_DRIVER);
}

static void add_restoration(Arena *arena, Steps *steps) {
        /* The host comes first, since that needs no server. */
        APPEND(arena, *steps, STEP_START_WORKLOADS);
        APPEND(arena, *steps, STEP_REOPEN);
        APPEND(arena, *steps, STEP_RELEASE_SLOT);
        APPEND(arena, *steps, STEP_LIFT_FENCE);
        APPEND(arena, *steps, STEP_FINISH);
}

Steps steps_for_route(Arena *arena, Route route) {
        Steps steps = {};

        if (remedy_disturbs(route.remedy))
                add_disruptive(arena, route, &steps);
        else
                add_live(arena, route, &steps);

        add_validation(arena, &steps);
        add_restoration(arena, &steps);
        return steps;
}

Steps steps_from_validation(Arena *arena) {
        Steps steps = {};

        add_validation(arena, &steps);
        add_restoration(arena, &steps);
        return steps;
}

Steps steps_from_restoration(Arena *arena) {
        Steps steps = {};

        add_restoration(arena, &steps);
        return steps;
}

static bool has_step(Steps steps, Step step) {
        FOREACH(other, steps)
                if (*other == step)
                        return true;
        return false;
}

bool steps_are_in_order(Steps steps) {
        for (size_t i = 1; i < steps.n; i++)
                if (steps.items[i] <= steps.items[i - 1])
                        return false;

        if (!has_step(steps, STEP_FINISH))
                return false;
        if (has_step(steps, STEP_ACCEPT_DRIVER) && !has_step(steps, STEP_CHECK_DRIVER))
                return false;
        if (steps.items[0] <= STEP_REBOOT)
                return steps.items[0] == STEP_CHECK_HOST && has_step(steps, STEP_CHECK_PLAN);
        return true;
}

void attempt_drop_step(Arena *arena, Attempt *attempt, Step step) {
        Steps rest = {};

        for (size_t i = 0; i < attempt->steps.n; i++)
                if (attempt->steps.items[i] != step)
                        APPEND(arena, rest, attempt->steps.items[i]);
                else
                        assert(i >= attempt->cursor);
        attempt->steps = rest;
}
