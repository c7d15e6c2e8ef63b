#pragma once

/* What the daemon shows to the outside. It keeps the last verdict and reason while new facts are on their way. */

#include "core/decision.h"

typedef struct View {
        Arena *arena;
        bool diagnosed;
        Diagnosis diagnosis;
        State state;
        usec_t since;
        const char *repair_id;
        const char *reason;
        Blockers blockers;
        const char *pause_reason; /* NULL unless paused */
        Ending last;
} View;

/* Every text in it is printable and its own. */
View view_next(const View *old, const Decision *decision);
void view_done(View *view);

bool view_same_findings(const View *a, const View *b);
bool view_has_blocker(const View *view, const Blocker *blocker);
