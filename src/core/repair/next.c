#include "core/repair/next.h"
#include "core/repair/steps.h"

static void add_count(Arena *arena, Strings *parts, const char *verb, size_t n, const char *one, const char *many) {
        if (n > 0)
                APPEND(arena, *parts, arena_printf(arena, "%s %zu %s", verb, n, n == 1 ? one : many));
}

static void add_evictions(Arena *arena, const Plan *plan, Strings *parts) {
        size_t n_pods = 0;

        FOREACH(entry, plan->pods)
                if (entry->action == POD_EVICT)
                        n_pods++;

        add_count(arena, parts, "evict", n_pods, "pod", "pods");
        add_count(arena, parts, "requeue or cancel", plan->jobs.n, "job", "jobs");
}

static void add_stops(Arena *arena, const Plan *plan, Strings *parts) {
        add_count(arena, parts, "stop", plan->containers.n, "container", "containers");
        add_count(arena, parts, "end", plan->processes.n, "process", "processes");

        if (plan->units.n == 1)
                APPEND(arena, *parts, arena_printf(arena, "stop %s", plan->units.items[0]));
        else
                add_count(arena, parts, "stop", plan->units.n, "unit", "units");
}

static void add_change(Arena *arena, const Goal *goal, Strings *parts) {
        static const char *const changes[] = {
                [REMEDY_REFRESH] = "regenerate the driver's files",
                [REMEDY_BUILD] = "build the module",
                [REMEDY_LOAD] = "load the module",
                [REMEDY_RELOAD] = "reload the module",
                [REMEDY_REBOOT] = "reboot",
                [REMEDY_MANUAL] = NULL,
        };

        if (goal->options.upgrade)
                APPEND(arena, *parts, arena_printf(arena, "install driver %s", goal->name));
        if (changes[goal->remedy])
                APPEND(arena, *parts, changes[goal->remedy]);
}

static const char *describe_plan(const Decision *d) {
        State state = d->next.state;
        Strings parts = {};

        if (d->goal.remedy == REMEDY_NONE)
                return NULL;

        if (state == STATE_WAITING)
                add_evictions(d->arena, &d->plan, &parts);
        if (state <= STATE_DRAINING)
                add_stops(d->arena, &d->plan, &parts);
        add_change(d->arena, &d->goal, &parts);

        if (parts.n <= 1)
                return strings_join(d->arena, parts, "");

        const char *last = parts.items[--parts.n];
        return arena_printf(d->arena, "%s and %s", strings_join(d->arena, parts, ", "), last);
}

const char *next_of(const Decision *d) {
        const Attempt *attempt = &d->next.attempt;

        switch (d->next.state) {
        case STATE_WAITING:
                /* With no plan, the moves are not known. */
                if (remedy_disturbs(d->goal.remedy) && d->plan.remedy == REMEDY_NONE)
                        return NULL;
                return describe_plan(d);
        case STATE_DRAINING:
        case STATE_QUIESCING:
                return d->plan.remedy == REMEDY_NONE ? NULL : describe_plan(d);
        case STATE_UPGRADING:
                if (step_is_ahead(attempt, STEP_REBOOT))
                        return "reboot";
                return step_is_ahead(attempt, STEP_RELOAD) ? "reload the module" : "test the driver";
        case STATE_RELOADING:
                return "test the driver";
        case STATE_REBOOTING:
                return "test the driver, after the boot";
        case STATE_VALIDATING:
                return "start what was stopped, and give the host back";
        default:
                return "";
        }
}
