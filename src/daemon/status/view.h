#pragma once

/* Makes the status from a decision. A decision says little while new facts are on their way, so each view is made from
 * the one before it too, and keeps the last verdict and reason meanwhile. The daemon has two lines of views: one for
 * root and the journal, and a public one for all else. */

#include "store/status.h"

typedef struct View {
        Arena *arena;
        ServiceStatus status; /* every text in it is printable, and is the view's own */

        /* For the next view. */
        bool is_public;           /* it has nothing that only root may read */
        bool outdated;            /* a request may have lifted the reason, so it is not kept */
        Diagnosis probed;         /* before its advice was turned into text */
        uint64_t bridge_requests; /* that the bridge's status takes into account */
} View;

/* The early diagnosis, if any, is shown until the decision has one. */
View view_next(const View *old, const Decision *decision, const Diagnosis *early, Warnings warnings);
void view_done(View *view);
