#pragma once

/* Runs the Python helpers in helpers/, which ask apt and dnf through their libraries. */

#include "base/json.h"
#include "host/upgrade/manager.h"

typedef struct HelperRequest {
        const char *cache;  /* the folder for downloads */
        const char *log;    /* a file that gets all output; only for an install, which then outlives us */
        const char *marker; /* likewise; see package-run.h */

        Strings settings;   /* dnf-automatic's [base], as "KEY=VALUE" */
        bool security_only; /* its upgrade_type */

        Strings names;    /* for "offers": globs for the driver's packages */
        Strings deferred; /* for "offers" and "rehearse": globs for the gated packages */

        PackageRequest order;
        Strings keep;    /* for "resolve": "NAME=VERSION" of kernel packages that have to stay */
        Changes changes; /* for "download" and "install": what the order has to lead to */
} HelperRequest;

typedef enum HelperOutcome {
        HELPER_UNKNOWN, /* it has died, or its reply names no outcome */
        HELPER_DONE,
        HELPER_REFUSED, /* no package was touched */
        HELPER_LOCKED,  /* the same, because another program holds the package manager's lock */
        HELPER_FAILED,
} HelperOutcome;

extern const Names helper_outcome_names;

typedef struct HelperReply {
        HelperOutcome outcome;
        const char *error;

        Offers offers;
        Strings tied;

        Changes changes;
        Strings requests; /* that lead to the same changes again */

        Strings files;
} HelperReply;

/* Runs a script in helpers/ with the request on its standard input, and gives what it printed. */
int helper_run(Arena *arena, const char *script, const char *verb, const char *manager, Json *request, usec_t timeout,
               Bytes *ret_reply, Error *error);

/* The verbs are "offers", "resolve", "download" and "install", and for dnf "rehearse". Unless the outcome is
 * HELPER_DONE, the reply has an error. */
HelperReply helper_ask(Arena *arena, const PackageManager *manager, const char *verb, HelperRequest request,
                       usec_t timeout);
/* A request for exactly the changes that were surveyed. */
HelperRequest helper_request_for(Arena *arena, const Pending *pending);
/* Exported for the tests. */
int helper_reply_parse(Arena *arena, Bytes text, HelperReply *ret, Error *error);
