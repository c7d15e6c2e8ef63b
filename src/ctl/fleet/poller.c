#include "ctl/fleet/poller.h"
#include "base/log.h"

#define INTERVAL_MIN USEC_PER_SEC
#define INTERVAL_MAX (30 * USEC_PER_SEC)
/* A large fleet takes longer to list, and so is listed less often. */
#define SLEEP_PER_READ 5
/* A control plane may be rebooted for the very driver that is being rolled out. */
#define OUTAGE_MAX (10 * USEC_PER_MINUTE)

Poller poller_start(const Invocation *in) {
        return (Poller){ .deadline = in->deadline, .began = clock_now(CLOCK_MONOTONIC) };
}

int poller_note(Poller *p, int result, const Error *error) {
        usec_t now = clock_now(CLOCK_MONOTONIC);

        if (result >= 0) {
                p->last_answer = now;
                p->failing = false;
                return 0;
        }

        if (p->last_answer == 0 || now > p->last_answer + OUTAGE_MAX)
                return log_error(result, "%s.", error->message);

        if (!p->failing)
                log_warning("%s. Trying again.", error->message);
        p->failing = true;
        return 0;
}

int poller_sleep(Poller *p) {
        usec_t now = clock_now(CLOCK_MONOTONIC);

        if (now >= p->deadline)
                return log_error(-ETIME, "--timeout has passed. The nodes go on. See: lockstepctl fleet");

        usec_t interval = MAX((now - p->began) * SLEEP_PER_READ, INTERVAL_MIN);
        interval = MIN(interval, INTERVAL_MAX);
        usleep((useconds_t) MIN(interval, p->deadline - now));

        p->began = clock_now(CLOCK_MONOTONIC);
        return 0;
}
