#pragma once

#include "core/repair/decision.h"

/* Before each decision. */
void soak_watch(Decision *d);
/* After it: says what an idle host waits for. */
void soak_explain(Decision *d);
/* When the service is told to stop. Returns whether that has changed the soak. */
bool soak_note_stop(Soak *soak);
