#pragma once

#include "base/bus.h"
#include "ctl/ctl.h"

/* For --stop-users: lists what would be stopped, asks on a terminal, and returns the handles that were agreed to. It
 * logs its errors. An answer of no is an error too. */
int consent_ask(const Invocation *in, sd_bus *bus, Strings *ret_handles);
