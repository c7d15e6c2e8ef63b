#pragma once

#include "base/bus.h"
#include "ctl/ctl.h"

/* Lists the work that --stop-users and --reboot would end, and on a terminal asks whether to go on. It fills in the
 * users that --stop-users is meant for, and logs its errors. */
int consent_ask(const Invocation *in, sd_bus *bus, Options *options);
