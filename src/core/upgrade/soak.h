#pragma once

#include "core/repair/decision.h"

/* Before each decision. */
void soak_watch(Decision *d);
/* After it: says what an idle host waits for. */
void soak_explain(Decision *d);
