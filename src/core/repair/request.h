#pragma once

/* What an administrator asks for, over the bus or through the Node's annotation. */

#include "base/error.h"
#include "core/repair/record.h"

#define REASON_MAX 512

typedef enum Verb {
        VERB_REPAIR,
        VERB_RETRY,
        VERB_CANCEL,
        VERB_PAUSE,
        VERB_RESUME,
        VERB_DISARM,
        VERB_REJECT,
        VERB_APPROVE,
        VERB_ROLLBACK,
        VERB_BRIDGE,
        VERB_BRIDGE_OFF,
        VERB_RELEASE,
} Verb;

extern const Names verb_names;

/* These take options. */
bool verb_starts_repair(Verb verb);

typedef struct Request {
        Verb verb;
        Options options;
        const char *version;
        const char *reason;
        usec_t until;
} Request;

/* "repair --evict-jobs", "reboot", "retry", "rollback", "cancel", "disarm" or "resume". */
int request_parse(const char *text, Request *ret, Error *error);
/* As one would type it after lockstepctl. */
const char *request_format(Arena *arena, const Request *request);
/* Whether it only holds us back. Such a request takes effect even if it cannot be saved. */
bool request_restrains(const Request *request);

/* Notes the request in the record, for the steps to act on, or says why it makes no sense now. */
int request_apply(Arena *arena, Record *record, const Request *request, const char *fresh_id, Error *error);
/* What a request for a repair or a retry inherits from earlier ones, as a sentence; or NULL. */
const char *request_inheritance(Arena *arena, const Request *request, Strings armed);

/* `until` is on the wall clock, or 0 for good. */
void record_pause(Record *record, const char *reason, usec_t until);
void record_resume(Record *record);
