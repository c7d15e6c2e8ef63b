#pragma once

/* What an administrator asks of one host.
 *
 * A request comes from lockstepctl, from any other client on the bus, or through the Node's annotation. It only changes
 * the record, and the steps act on that later. One table in request.c describes every verb. The commands of lockstepctl
 * and their help, the bus's methods and their polkit actions, the annotation and `lockstepctl fleet VERB NODE` all
 * follow from it. So a new verb is a value here, and a row and a function there. */

#include "base/error.h"
#include "core/repair/record.h"

#define REASON_MAX 512

#define EXPEDITE_CONFIRMATION                                                                                      \
        "That driver now skips MinAge=, windows and the soak. It still waits for blackouts, canaries, a slot and " \
        "jobs. With no soak, a canary drops the old driver's kept files as soon as the new one has passed validation."

typedef enum Verb {
        VERB_REPAIR,
        VERB_RETRY,
        VERB_CANCEL,
        VERB_PAUSE,
        VERB_RESUME,
        VERB_DISARM,
        VERB_REJECT,
        VERB_APPROVE,
        VERB_EXPEDITE,
        VERB_EXPEDITE_UNDO,
        VERB_ROLLBACK,
        VERB_BRIDGE,
        VERB_BRIDGE_OFF,
        VERB_RELEASE,
        _VERB_MAX,
} Verb;

/* Which members of a Request a verb uses. */
typedef enum Operands {
        OPERANDS_NONE,
        OPERANDS_OPTIONS,
        OPERANDS_REASON_AND_END,
        OPERANDS_VERSION,
        OPERANDS_VERSION_AND_REASON,
        OPERANDS_BRIDGE, /* one command and one method choose between VERB_BRIDGE and VERB_BRIDGE_OFF */
} Operands;

typedef struct Request {
        Verb verb;
        Options options;
        const char *version;
        const char *reason;
        usec_t until;

        /* For the audit trail, which leaves out a request that has no caller. */
        const char *caller;
        usec_t time;
} Request;

typedef struct VerbTraits {
        const char *name;
        const char *method; /* on the bus; NULL if it has no method and no command of its own */
        const char *action; /* in polkit */
        Operands operands;
        Result result; /* that it is meant to lead to. With one, the method gives the repair's id, and --wait works. */
        int (*apply)(Arena *arena, Record *record, const Request *request, const char *fresh_id, Error *error);

        const char *help;
        const char *confirmation; /* that lockstepctl prints, unless it has more to say */
        bool is_quiet;            /* only --json prints that, since a switch of systemctl says nothing either */

        bool restrains; /* it only holds us back, so it takes effect even if it cannot be saved */
        bool on_node;   /* the Node's annotation takes it, so it can have no operands but options */
} VerbTraits;

const VerbTraits *verb_traits(Verb verb);
/* -EINVAL if there is no such verb. */
int verb_from_name(const char *name);
int verb_from_method(const char *method);
/* The names of those that the Node's annotation takes. */
Strings verbs_on_node(Arena *arena);
/* These take options. */
bool verb_starts_repair(Verb verb);

/* The Node's annotation, such as "repair --evict-jobs". "reboot" stands for "repair --reboot". */
int request_parse(const char *text, Request *ret, Error *error);
/* As one would type it after lockstepctl. */
const char *request_format(Arena *arena, const Request *request);
bool request_restrains(const Request *request);

/* Notes the request in the record, for the steps to act on, or says why it makes no sense now. */
int request_apply(Arena *arena, Record *record, const Request *request, const char *fresh_id, Error *error);
/* What a request for a repair or a retry inherits from earlier ones, as a sentence; or NULL. */
const char *request_inheritance(Arena *arena, const Request *request, Strings armed);
/* Ends the sentence "The request ... was", from what request_apply() gave. `armed` is from before the request. */
const char *request_describe_answer(Arena *arena, const Request *request, Strings armed, int result,
                                    const Error *error);

/* `until` is on the wall clock, or 0 for good. */
void record_pause(Record *record, const char *reason, usec_t until);
void record_resume(Record *record);
