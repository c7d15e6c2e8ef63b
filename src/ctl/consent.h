#pragma once

#include "base/bus.h"
#include "ctl/ctl.h"

/* For --stop-users: lists what would be stopped, asks on a terminal, and gives the handles of what was agreed to. It
 * logs its errors, and a no is one. */
int consent_ask(const Invocation *in, sd_bus *bus, Strings *ret_handles);
