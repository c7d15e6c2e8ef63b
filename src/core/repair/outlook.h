#pragma once

/* Whether it is worth waiting for this host. "lockstepctl wait" and "lockstepctl fleet wait" go by it. */

#include "core/repair/decision.h"

typedef enum Outlook {
        OUTLOOK_UNKNOWN, /* a probe or a survey has to tell first */
        OUTLOOK_SETTLED, /* there is nothing to do */
        OUTLOOK_BUSY,    /* it works, or waits for something that ends by itself */
        OUTLOOK_NEEDS_PERSON,
} Outlook;

extern const Names outlook_names;

/* Of a decision that has run its steps. */
Outlook outlook_of(const Decision *d);
