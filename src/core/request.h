#pragma once

/* What an administrator asks for, over the bus or through the Node's annotation. */

#include "base/error.h"
#include "core/record.h"

typedef enum Verb { VERB_REPAIR, VERB_RETRY, VERB_CANCEL, VERB_PAUSE, VERB_RESUME } Verb;

typedef struct Request {
        Verb verb;
        Options options;
        const char *reason;
        usec_t until;
} Request;

/* "disable-eviction" and so on: the same on the command line, on the bus and in the annotation. */
extern const Names option_names;

bool *option_by_name(Options *options, const char *name);

/* "repair --evict-jobs", "reboot", "retry" or "cancel". */
int request_parse(const char *text, Request *ret, Error *error);
/* Notes the request in the record, for the steps to act on, or says why it makes no sense now. */
int request_apply(Record *record, const Request *request, const char *fresh_id, Error *error);
