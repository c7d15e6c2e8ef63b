#pragma once

/* Revision 1 of record.json had no list of steps: an attempt's progress was its state and five flags. Those are still
 * written, so that a downgrade in the middle of a repair goes on from the right place. */

#include "core/repair/record.h"

typedef struct AttemptFlags {
        bool upgrade;     /* the gated packages are still to be installed */
        bool drained;     /* by the hooks */
        bool lingering;   /* it waits for jobs or a window */
        bool counted;     /* against the limit of attempts */
        bool taken_apart; /* it is committed */
} AttemptFlags;

AttemptFlags record_to_revision_1(const Record *record);
/* Fills in the steps, the cursor, the stage and the deadlines. */
void record_from_revision_1(Arena *arena, Record *record, AttemptFlags flags);
