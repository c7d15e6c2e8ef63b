#pragma once

#include "ctl/ctl.h"
#include "ctl/schemas.h"

/* Prints what became of a request, and returns the exit status. */
int attempt_report(const Invocation *in, Verb verb, const AttemptOutput *attempt);
