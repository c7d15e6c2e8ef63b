#pragma once

/* Going back to saved packages. While the record has a rollback, that is the goal of any repair. */

#include "core/repair/decision.h"

/* Whether the saved packages are still to be installed. */
static inline bool rollback_is_due(const Record *record) {
        return record->rollback.to && !record->rollback.installed;
}

/* On each verdict: notes the way back, and drops a rollback that has lost its reason. */
void rollback_notice_driver(Decision *d);
/* What a request would lead to now. Its `to` is NULL if there is no way back. */
Rollback rollback_on_offer(const Record *record);
/* For a person's request: rejects the version that it leaves. Fails if there is no way back. */
int rollback_request(Arena *arena, Record *record, Error *error);

/* Why an install that begins now could not be rolled back, as a clause; or NULL. */
const char *rollback_obstacle(Arena *arena, const Facts *f);

/* What is wrong with the driver that the attempt's install has left. */
const char *attempt_explain_install(const Decision *d);

/* The attempt's target does not work. This rejects it, for the reason in that clause. If the gate has installed it and
 * there is a way back, the attempt goes back; otherwise it fails. */
Progress attempt_blame_driver(Decision *d, const char *reason, const char *format, ...) _printf_(3, 4);
