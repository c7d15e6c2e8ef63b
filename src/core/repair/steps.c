#include "core/repair/steps.h"
#include "core/repair/change.h"
#include "core/repair/clear.h"
#include "core/repair/deadline.h"
#include "core/repair/gpu-setup.h"
#include "core/repair/operation.h"
#include "core/repair/prove.h"
#include "core/repair/restore.h"
#include "core/repair/validate.h"

/* A run of steps that depend on each other. The world can undo a step at any time: a process opens the GPU, a person
 * starts a service. So each decision runs the current phase from its first step again, and the cursor marks how far it
 * has ever got. Steps of earlier phases are not run again. */
typedef struct Phase {
        /* First, while the record has an operation. Done once that has ended and the steps may go on. */
        StepFunction await_operation;
        /* Then this: it gets the facts, and checks that the steps still make sense. */
        StepFunction prepare;
} Phase;

static const Phase disruptive = { change_await_operation, clear_prepare };
static const Phase live = { change_await_operation, change_await_back_off };
static const Phase validation = { validate_await_operation, validate_prepare };
static const Phase restoration = { NULL, NULL };

/* For a step that shows as the same state as the step after it. */
#define STATE_OF_NEXT STATE_IDLE

typedef enum Repeat { REPEATED, ONCE } Repeat;

typedef struct StepType {
        const Phase *phase;
        State state;
        Deadline deadline;
        Repeat repeat; /* ONCE: not run again once the cursor has passed it */
        StepFunction run;
} StepType;

/* clang-format off */
static const StepType step_types[_STEP_MAX] = {
        [STEP_CHECK_HOST]        = { &disruptive,  STATE_OF_NEXT,    DEADLINE_DRAIN,    REPEATED, step_check_host },
        [STEP_CLOSE]             = { &disruptive,  STATE_OF_NEXT,    DEADLINE_DRAIN,    REPEATED, step_close },
        [STEP_CHECK_PLAN]        = { &disruptive,  STATE_OF_NEXT,    DEADLINE_DRAIN,    REPEATED, step_check_plan },
        [STEP_DRAIN]             = { &disruptive,  STATE_OF_NEXT,    DEADLINE_DRAIN,    ONCE,     step_drain },
        [STEP_AWAIT_BLOCKERS]    = { &disruptive,  STATE_OF_NEXT,    DEADLINE_DRAIN,    REPEATED, step_await_blockers },
        [STEP_EVACUATE]          = { &disruptive,  STATE_DRAINING,   DEADLINE_DRAIN,    REPEATED, step_evacuate },
        [STEP_PAUSE_AGENTS]      = { &disruptive,  STATE_QUIESCING,  DEADLINE_DRAIN,    REPEATED, step_pause_agents },
        [STEP_STOP_CONTAINERS]   = { &disruptive,  STATE_QUIESCING,  DEADLINE_DRAIN,    REPEATED, step_stop_containers },
        [STEP_END_PROCESSES]     = { &disruptive,  STATE_QUIESCING,  DEADLINE_DRAIN,    REPEATED, step_end_processes },
        [STEP_STOP_WORKLOADS]    = { &disruptive,  STATE_QUIESCING,  DEADLINE_DRAIN,    REPEATED, step_stop_workloads },
        [STEP_TAKE_BASELINE]     = { &disruptive,  STATE_QUIESCING,  DEADLINE_DRAIN,    ONCE,     step_take_baseline },
        [STEP_READ_SETTINGS]     = { &disruptive,  STATE_QUIESCING,  DEADLINE_DRAIN,    ONCE,     step_read_settings },
        [STEP_STOP_UNITS]        = { &disruptive,  STATE_QUIESCING,  DEADLINE_DRAIN,    REPEATED, step_stop_units },
        [STEP_PIN_SLOT]          = { &disruptive,  STATE_OF_NEXT,    DEADLINE_DRAIN,    REPEATED, step_pin_slot },
        [STEP_INSTALL]           = { &disruptive,  STATE_UPGRADING,  DEADLINE_DRAIN,    ONCE,     step_install },
        [STEP_ROLL_BACK]         = { &disruptive,  STATE_UPGRADING,  DEADLINE_DRAIN,    ONCE,     step_roll_back },
        [STEP_CONFIRM_INSTALL]   = { &disruptive,  STATE_UPGRADING,  DEADLINE_DRAIN,    ONCE,     step_confirm_install },
        [STEP_REBUILD_INITRAMFS] = { &disruptive,  STATE_REBOOTING,  DEADLINE_DRAIN,    REPEATED, step_rebuild_initramfs },
        [STEP_EVICT_AGENTS]      = { &disruptive,  STATE_OF_NEXT,    DEADLINE_DRAIN,    REPEATED, step_evict_agents },
        [STEP_RELOAD]            = { &disruptive,  STATE_RELOADING,  DEADLINE_DRAIN,    ONCE,     step_reload },
        [STEP_REBOOT]            = { &disruptive,  STATE_REBOOTING,  DEADLINE_DRAIN,    ONCE,     step_reboot },

        [STEP_LOAD]              = { &live,        STATE_RELOADING,  DEADLINE_DRAIN,    ONCE,     step_change_live },
        [STEP_REFRESH]           = { &live,        STATE_RELOADING,  DEADLINE_DRAIN,    ONCE,     step_change_live },
        [STEP_INSTALL_LIVE]      = { &live,        STATE_UPGRADING,  DEADLINE_DRAIN,    ONCE,     step_change_live },

        [STEP_AWAIT_MODULE]      = { &validation,  STATE_VALIDATING, DEADLINE_VALIDATE, REPEATED, step_await_module },
        [STEP_START_SERVICES]    = { &validation,  STATE_VALIDATING, DEADLINE_VALIDATE, REPEATED, step_start_services },
        [STEP_RESTORE_SETTINGS]  = { &validation,  STATE_VALIDATING, DEADLINE_VALIDATE, ONCE,     step_restore_settings },
        [STEP_LOADED_HOOKS]      = { &validation,  STATE_VALIDATING, DEADLINE_VALIDATE, REPEATED, step_loaded_hooks },
        [STEP_CHECK_DRIVER]      = { &validation,  STATE_VALIDATING, DEADLINE_VALIDATE, REPEATED, step_check_driver },
        [STEP_CHECK_PARTITIONS]  = { &validation,  STATE_VALIDATING, DEADLINE_VALIDATE, REPEATED, step_check_partitions },
        [STEP_PROVE]             = { &validation,  STATE_VALIDATING, DEADLINE_VALIDATE, REPEATED, step_prove },
        [STEP_VALIDATE_HOOKS]    = { &validation,  STATE_VALIDATING, DEADLINE_VALIDATE, REPEATED, step_validate_hooks },
        [STEP_ACCEPT_DRIVER]     = { &validation,  STATE_VALIDATING, DEADLINE_VALIDATE, ONCE,     step_accept_driver },

        [STEP_START_WORKLOADS]   = { &restoration, STATE_RESTORING,  DEADLINE_NONE,     REPEATED, step_start_workloads },
        [STEP_REOPEN]            = { &restoration, STATE_RESTORING,  DEADLINE_NONE,     REPEATED, step_reopen },
        [STEP_RELEASE_SLOT]      = { &restoration, STATE_RESTORING,  DEADLINE_NONE,     REPEATED, step_release_slot },
        [STEP_LIFT_FENCE]        = { &restoration, STATE_RESTORING,  DEADLINE_NONE,     REPEATED, step_lift_fence },
        [STEP_FINISH]            = { &restoration, STATE_RESTORING,  DEADLINE_NONE,     ONCE,     step_finish },
};
/* clang-format on */

/* What happens when a step is still waiting at its deadline. */
static const StepFunction on_expiry[_DEADLINE_MAX] = {
        [DEADLINE_DRAIN] = clear_time_out,
        [DEADLINE_VALIDATE] = validate_time_out,
};

static const StepType *type_at(Steps steps, size_t index) {
        assert(index < steps.n);

        return &step_types[steps.items[index]];
}

static const StepType *current_type(const Attempt *attempt) {
        return type_at(attempt->steps, attempt->cursor);
}

State steps_state_at(Steps steps, size_t index) {
        while (type_at(steps, index)->state == STATE_OF_NEXT)
                index++;
        return type_at(steps, index)->state;
}

bool step_is_ahead(const Attempt *attempt, Step step) {
        for (size_t i = attempt->cursor; i < attempt->steps.n; i++)
                if (attempt->steps.items[i] == step)
                        return true;
        return false;
}

bool step_is_current(const Attempt *attempt, Step step) {
        return attempt->cursor < attempt->steps.n && attempt->steps.items[attempt->cursor] == step;
}

Progress steps_begin(Decision *d, Steps steps) {
        d->next.attempt.steps = steps;
        d->next.attempt.cursor = 0;
        d->next.state = steps_state_at(steps, 0);
        return PROGRESS_MOVED;
}

Progress steps_advance(Decision *d) {
        Attempt *attempt = &d->next.attempt;

        attempt->cursor++;

        State state = steps_state_at(attempt->steps, attempt->cursor);
        if (state == d->next.state)
                return PROGRESS_DONE;

        d->next.state = state;
        return PROGRESS_MOVED;
}

void steps_start_deadline(Decision *d) {
        Deadline deadline = current_type(&d->next.attempt)->deadline;

        /* The wait for jobs has its own limit, and counts towards no other. */
        if (deadline != DEADLINE_NONE && !deadline_is_running(d, DEADLINE_JOBS))
                deadline_start(d, deadline);
}

static size_t first_of_phase(const Attempt *attempt) {
        const Phase *phase = current_type(attempt)->phase;
        size_t index = attempt->cursor;

        while (index > 0 && type_at(attempt->steps, index - 1)->phase == phase)
                index--;
        return index;
}

/* Every list ends in a step that moves to another state, so this loop ends too. */
static Progress run_steps(Decision *d) {
        const Attempt *attempt = &d->next.attempt;

        for (size_t i = first_of_phase(attempt);; i++) {
                const StepType *type = type_at(attempt->steps, i);

                if (i < attempt->cursor && type->repeat == ONCE)
                        continue;

                Progress p = type->run(d);
                if (p == PROGRESS_DONE && i == attempt->cursor)
                        p = steps_advance(d);
                if (p != PROGRESS_DONE)
                        return p;
        }
}

static Progress run_phase(Decision *d) {
        const Phase *phase = current_type(&d->next.attempt)->phase;
        Progress p;

        if (d->next.attempt.operation.id) {
                assert(phase->await_operation);

                p = phase->await_operation(d);
                if (p != PROGRESS_DONE)
                        return p;

                p = operation_yield_to_cancel(d);
                if (p != PROGRESS_DONE)
                        return p;
        }

        if (phase->prepare) {
                p = phase->prepare(d);
                if (p != PROGRESS_DONE)
                        return p;
        }

        return run_steps(d);
}

Progress steps_run(Decision *d) {
        const Attempt *attempt = &d->next.attempt;

        steps_start_deadline(d);

        Progress p = run_phase(d);
        if (p != PROGRESS_WAITING)
                return p;

        /* No deadline of a step cuts an operation short. */
        Deadline deadline = current_type(attempt)->deadline;
        if (attempt->operation.id || !deadline_has_passed(d, deadline))
                return PROGRESS_WAITING;

        assert(on_expiry[deadline]);
        return on_expiry[deadline](d);
}
