#pragma once

#include "host/probe.h"

/* The modules of the running kernel and of the next boot's. Needs the loaded version and the libraries. */
void probe_modules(const Probe *p, const char *release, const char *next_release);
