#include "store/record-revision.h"
#include "core/repair/steps.h"

AttemptFlags record_to_revision_1(const Record *record) {
        const Attempt *attempt = &record->attempt;
        bool has_steps = state_has_steps(record->state);

        return (AttemptFlags){
                .upgrade = attempt_will_upgrade(attempt),
                .drained = has_steps && !step_is_ahead(attempt, STEP_DRAIN),
                .lingering = has_steps && record->deadlines[DEADLINE_JOBS] > 0,
                .counted = attempt->counted_for,
                .taken_apart = attempt->stage == STAGE_COMMITTED,
        };
}

static Steps steps_of(Arena *arena, const Record *r, AttemptFlags flags) {
        if (r->state == STATE_VALIDATING)
                return steps_from_validation(arena);
        if (r->state == STATE_RESTORING)
                return steps_from_restoration(arena);

        Route route = {
                .remedy = r->attempt.remedy,
                .installs = flags.upgrade || r->state == STATE_UPGRADING,
                .drains = !flags.drained,
                .evacuates = r->state == STATE_DRAINING || r->attempt.node.uid,
        };
        return steps_for_route(arena, route);
}

/* Whether the attempt has got past that step, given that the step is of its state. */
static bool is_behind(Step step, State state, AttemptFlags flags) {
        switch (step) {
        case STEP_INSTALL:
                return !flags.upgrade;
        case STEP_RELOAD:
        case STEP_REBOOT:
        case STEP_CONFIRM_INSTALL:
                return false;
        default:
                /* An operation may be running, and belongs to one of those. The steps before it are repeated anyway. */
                return state >= STATE_UPGRADING && state <= STATE_REBOOTING;
        }
}

/* The list's length if no step is of that state, which the caller refuses. */
static uint64_t cursor_of(const Record *r, AttemptFlags flags) {
        Steps steps = r->attempt.steps;

        for (size_t i = 0; i < steps.n; i++) {
                if (steps_state_at(steps, i) != r->state)
                        continue;
                if (!remedy_disturbs(r->attempt.remedy) || !is_behind(steps.items[i], r->state, flags))
                        return i;
        }
        return steps.n;
}

/* There was one time for all deadlines. */
static void start_deadlines(Record *r, AttemptFlags flags) {
        if (r->state == STATE_WAITING) {
                r->deadlines[DEADLINE_JOBS] = r->entered;
                r->deadlines[DEADLINE_LOAD_GRACE] = r->entered;
        } else if (r->state == STATE_VALIDATING)
                r->deadlines[DEADLINE_VALIDATE] = r->entered;
        else if (flags.lingering)
                r->deadlines[DEADLINE_JOBS] = r->entered;
        else if (r->state >= STATE_DRAINING && r->state <= STATE_REBOOTING)
                r->deadlines[DEADLINE_DRAIN] = r->entered;
}

void record_from_revision_1(Arena *arena, Record *r, AttemptFlags flags) {
        Attempt *attempt = &r->attempt;

        if (flags.counted) {
                attempt->counted_for = attempt->target;
                attempt->stage = STAGE_DISTURBED;
        }
        if (flags.taken_apart)
                attempt->stage = STAGE_COMMITTED;

        if (state_has_steps(r->state)) {
                attempt->steps = steps_of(arena, r, flags);
                attempt->cursor = cursor_of(r, flags);
        }
        start_deadlines(r, flags);
}
