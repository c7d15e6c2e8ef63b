#pragma once

/* The work that a reboot ends whether it uses the driver or not: what runs in people's sessions, in containers, in
 * transient units, or as a job of cron. The next boot starts the system's services, and a scheduler minds its jobs. */

#include "host/processes.h"

typedef struct Bystander {
        Process process;
        const char *owner; /* its unit, container or virtual machine */
} Bystander;

typedef LIST(Bystander) Bystanders;

/* Leaves out this process and those that started it. */
int bystanders_find(const Root *root, Bystanders *ret);
