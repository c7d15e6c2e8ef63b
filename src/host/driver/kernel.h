#pragma once

/* What the running kernel says of itself and of the driver. */

#include "core/facts/usage.h"
#include "host/probe.h"

#define NVIDIA_MAJOR 195

typedef struct Major {
        const char *name;
        unsigned number;
} Major;

typedef LIST(Major) Majors;

const char *kernel_release(const Probe *p);
const char *kernel_boot_id(const Root *root);
void probe_loaded(const Probe *p);

/* The driver's character devices. */
int kernel_majors(const Root *root, Majors *ret);
/* nvidia and all that depends on it, dependants first. */
int kernel_modules(const Root *root, Usage *usage);
