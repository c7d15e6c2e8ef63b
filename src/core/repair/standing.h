#pragma once

/* What follows from the record alone: which requests it would accept, and what in it holds a repair up. Every view
 * takes that from here, so that none advises a command which would be refused. */

#include "core/plan/plan.h"
#include "core/repair/request.h"

/* Advice is written with this command, and adapted once, just before it is shown. */
#define REPAIR_COMMAND "lockstepctl repair"

bool request_is_accepted(Arena *arena, const Record *record, Verb verb);

/* What to type in its place, such as "lockstepctl retry". The options of a repair can follow it. */
const char *repair_command(Arena *arena, const Record *record);

/* The text may be NULL. The lists are replaced, and not changed in place. */
const char *advice_adapt(Arena *arena, const char *text, const char *command);
void blockers_adapt(Arena *arena, Blockers *blockers, const char *command);
void findings_adapt(Arena *arena, Diagnosis *diagnosis, const char *command);

/* Whether the reason only says what a blocker or a finding does. */
bool reason_repeats(Arena *arena, const char *reason, Blockers blockers, const Diagnosis *diagnosis);

Blocker blocker_of_failure(Arena *arena, const Record *record);
Blocker blocker_of_pause(Arena *arena, const Record *record);
Blocker blocker_of_rejection(Arena *arena, const Record *record, const Rejection *rejection);

/* What the service has to add to a plan that was made from fresh facts. */
typedef struct Standing {
        const char *repair_command;
        bool under_way; /* an attempt has begun, so that the service's blockers are the only ones that count */
        Blockers blockers;
} Standing;

/* `blockers` are the service's, as it shows them. */
Standing standing_of(Arena *arena, const Record *record, Remedy remedy, Blockers blockers);
void plan_add_standing(Arena *arena, Plan *plan, const Standing *standing);
