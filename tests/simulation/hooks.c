/* A batch scheduler beside Kubernetes, which the daemon knows only through hooks. */

#include "fleet.h"

Hooks hooks_found(const Machine *m) {
        static const char *phases[] = { "may-start", "drain", "loaded", "validate", "restore" };

        if (!m->fleet->has_hooks)
                return (Hooks){};
        return (Hooks){ .phases = { phases, ELEMENTSOF(phases) }, .declared = { phases, ELEMENTSOF(phases) } };
}

static void end_batch_job(Machine *m, void *boot_id) {
        if (streq(boot_id, m->boot_id))
                m->batch_job = false;
}

void hooks_start_batch_job(Machine *m) {
        if (!m->fleet->has_hooks || m->batch_closed || m->batch_job || !host_runs_jobs(m))
                return;

        m->batch_job = true;
        after(m, SECONDS(10), SECONDS(400), end_batch_job, (void *) m->boot_id);
}

Status hooks_simulate(Machine *m, const char *phase) {
        if (streq(phase, "restore")) {
                m->batch_closed = false;
                hooks_start_batch_job(m);
                return STATUS_DONE;
        }

        if (chance(m->fleet, m->fleet->trouble))
                return STATUS_FAILED;
        if (!streq(phase, "drain"))
                return STATUS_DONE;

        m->batch_closed = true;
        m->fleet->totals->drains++;
        return m->batch_job ? STATUS_DEFERRED : STATUS_DONE;
}
