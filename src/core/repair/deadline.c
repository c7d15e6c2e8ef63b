#include "core/repair/deadline.h"

/* udev may be about to load the module. */
#define LOAD_GRACE (30 * USEC_PER_SEC)

static usec_t length_of(const Settings *settings, Deadline deadline) {
        const usec_t lengths[_DEADLINE_MAX] = {
                [DEADLINE_LOAD_GRACE] = LOAD_GRACE,
                [DEADLINE_JOBS] = settings->wait_for_jobs,
                [DEADLINE_DRAIN] = settings->drain_timeout,
                [DEADLINE_SHUTDOWN] = settings->validate_timeout + settings->drain_timeout,
                [DEADLINE_VALIDATE] = settings->validate_timeout,
                [DEADLINE_PARTITIONS] = settings->validate_timeout,
                [DEADLINE_GPUS] = settings->validate_timeout,
        };

        return lengths[deadline];
}

void deadline_start(Decision *d, Deadline deadline) {
        if (!deadline_is_running(d, deadline))
                deadline_restart(d, deadline);
}

void deadline_restart(Decision *d, Deadline deadline) {
        assert(deadline != DEADLINE_NONE);

        d->next.deadlines[deadline] = d->f->uptime;
}

void deadline_stop(Decision *d, Deadline deadline) {
        d->next.deadlines[deadline] = 0;
}

bool deadline_is_running(const Decision *d, Deadline deadline) {
        return d->next.deadlines[deadline] > 0;
}

bool deadline_has_passed(const Decision *d, Deadline deadline) {
        return d->f->uptime >= deadline_end(d, deadline);
}

usec_t deadline_end(const Decision *d, Deadline deadline) {
        if (!deadline_is_running(d, deadline))
                return USEC_INFINITY;
        return d->next.deadlines[deadline] + length_of(&d->f->settings, deadline);
}

const char *deadline_format(const Decision *d, Deadline deadline) {
        return timespan_format(d->arena, length_of(&d->f->settings, deadline));
}

void deadlines_stop_all(Decision *d) {
        for (Deadline deadline = 0; deadline < _DEADLINE_MAX; deadline++)
                deadline_stop(d, deadline);
}

void deadlines_restart_all(Decision *d) {
        for (Deadline deadline = 0; deadline < _DEADLINE_MAX; deadline++)
                if (deadline_is_running(d, deadline))
                        deadline_restart(d, deadline);
}

void deadlines_wake(Decision *d) {
        for (Deadline deadline = 0; deadline < _DEADLINE_MAX; deadline++)
                if (!deadline_has_passed(d, deadline))
                        wake_at(d, deadline_end(d, deadline));
}
