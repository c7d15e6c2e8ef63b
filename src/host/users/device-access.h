#pragma once

/* Which containers `systemctl daemon-reload` would cut off the GPU.
 *
 * With systemd's cgroup driver, a container is a scope, and its runtime tells systemd which devices it may use.
 * NVIDIA's legacy hook then allows the GPU in the cgroup itself. systemd knows nothing of that, and a reload puts its
 * own list back. So a container is at risk if it has a device node of the driver's that its scope does not allow. */

#include "base/error.h"
#include "base/root.h"

typedef struct ContainerAtRisk {
        const char *scope;
        const char *node; /* one that it would lose, by its path in the container */
} ContainerAtRisk;

typedef LIST(ContainerAtRisk) ContainersAtRisk;

/* Asks this machine's systemd, and changes nothing. After a failure, any container may be at risk. */
int containers_at_risk(Arena *arena, ContainersAtRisk *ret, Error *error);
