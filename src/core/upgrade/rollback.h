#pragma once

/* Going back to saved packages. While the record has a rollback, that is the goal of any repair. */

#include "core/repair/decision.h"

/* Whether the saved packages are still to be installed. */
static inline bool rollback_is_due(const Record *record) {
        return record->rollback.to && !record->rollback.installed;
}

/* On each verdict: notes the way back, drops a rollback that has lost its reason, and makes one due if somebody has
 * installed a rejected driver. */
void rollback_notice_driver(Decision *d);
/* What a request would lead to now. Its `to` is NULL if there is no way back. */
Rollback rollback_on_offer(const Record *record);
/* For a person's request: rejects the version that it leaves. Fails if there is no way back. */
int rollback_request(Arena *arena, Record *record, Error *error);

/* Why an install that begins now could not be rolled back to that driver, as a clause; or NULL. */
const char *rollback_blocker(Arena *arena, const Facts *f, const char *name);

/* What is wrong with the driver that the attempt's install has left. */
const char *attempt_explain_install(const Decision *d);

/* The attempt's target does not work. If it is new to the host, this rejects it, for the reason in that clause, and the
 * attempt goes back if there is a way. Otherwise it fails. */
Progress attempt_blame_driver(Decision *d, const char *reason, const char *format, ...) _printf_(3, 4);
/* Done unless the installed driver is rejected, and not loaded yet. Then the attempt backs out, goes back or fails. */
Progress attempt_refuse_rejected(Decision *d);
