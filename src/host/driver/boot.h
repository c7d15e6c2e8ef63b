#pragma once

#include "host/probe.h"

/* The kernel release that GRUB will start next, or NULL if that cannot be told. */
const char *boot_next_release(const Probe *p);
