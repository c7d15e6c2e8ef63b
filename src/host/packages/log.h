#pragma once

#include "host/probe.h"

/* Which upgrade brought the libraries that differ from the loaded module, and when. */
void probe_upgrade(const Probe *p);
