#pragma once

#include "base/bus.h"
#include "daemon/status/view.h"

/* Starts the notify hooks for what has changed between two views. Nothing waits for them. */
void notify_hooks(sd_bus *bus, const View *old, const View *now, const Decision *decision);
