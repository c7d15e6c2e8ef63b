#pragma once

/* A canary is back in service, and is watched for Soak= before it vouches for its version. */

#include "core/repair/decision.h"

void soak_begin(Decision *d);
void soak_abandon(Record *record);
/* Before each decision, so that no repair can hide a fault from it. */
void soak_watch(Decision *d);
/* After it: says what an idle host waits for. */
void soak_explain(Decision *d);

static inline bool soak_is_running(const Soak *soak) {
        return soak->boot_id;
}
