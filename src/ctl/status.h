#pragma once

#include "ctl/ctl.h"
#include "ctl/daemon-state.h"

/* As text, or with --json. */
void status_print(const Invocation *in, const DaemonState *state);
