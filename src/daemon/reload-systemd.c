#include "daemon/reload-systemd.h"
#include "base/log.h"
#include "base/process.h"
#include "host/driver/devices.h"
#include "host/users/device-access.h"

#define RELOAD_TIMEOUT (2 * USEC_PER_MINUTE)
#define NOT_RELOADED "gpu-lockstep: systemd was not reloaded, because "

static void advise(void) {
        log_warning("The service runs without the reload, but a change to its unit waits for one.");
        log_warning("To check again later, and reload if that is safe, run:");
        log_warning("  gpu-lockstepd --systemd reload");
}

int reload_systemd_if_safe(void) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        ContainersAtRisk containers;
        Error error;

        /* This goes on after a failure: a container that needs a missing link is found to be at risk. */
        int r = devices_link(&error);
        if (r < 0)
                log_warning("gpu-lockstep: %s.", error.message);

        r = containers_at_risk(arena, &containers, &error);
        if (r < 0) {
                log_warning(NOT_RELOADED "that might cut running containers off the GPU: %s.", error.message);
                advise();
                return r;
        }

        if (containers.n > 0) {
                log_warning(NOT_RELOADED "that would cut these running containers off the GPU:");
                FOREACH(container, containers)
                        log_warning("  %s would lose %s", container->scope, container->node);
                advise();
                return 0;
        }

        r = program_run(ARGV("systemctl", "daemon-reload"), RELOAD_TIMEOUT, &error);
        if (r < 0)
                return log_error(r, "gpu-lockstep: cannot reload systemd: %s.", error.message);
        return 0;
}
