#include "host/upgrade/way-back-helper.h"

#define SELF Package
static const Schema package_schema = SCHEMA(STRING(name), STRING(version));
#undef SELF

#define SELF BackRequest
static const Schema request_schema =
        SCHEMA(STRING(folder), OBJECTS(packages, saved_package_schema), OBJECTS(wanted, package_schema),
               STRINGS(caches), STRING(scratch), OBJECTS(unwanted, package_schema), OBJECTS(removable, package_schema),
               STRING(version), STRING(abandoned), OBJECTS(installed, package_schema), STRING(log), STRING(marker));
#undef SELF

#define SELF Unsaved
static const Schema unsaved_schema = SCHEMA(STRING(name), STRING(cause));
#undef SELF

#define SELF BackReply
static const Schema reply_schema =
        SCHEMA(ENUM(outcome, helper_outcome_names), STRING(error), OBJECTS(installed, package_schema),
               OBJECTS(packages, saved_package_schema), OBJECTS(unsaved, unsaved_schema));
#undef SELF

static int ask(Arena *arena, const char *manager, const char *verb, const BackRequest *request, usec_t timeout,
               BackReply *ret, Error *error) {
        _cleanup_json_ Json *question = codec_encode(&request_schema, request);
        _cleanup_json_ Json *answer = NULL;
        Bytes text;

        int r = helper_run(arena, "way_back.py", verb, manager, question, timeout, &text, error);
        if (r < 0)
                return r;

        r = json_parse(text, &answer, error);
        if (r < 0)
                return fail(error, r, "cannot read the reply of way_back.py: %s", arena_strdup(arena, error->message));

        return codec_decode(arena, &reply_schema, answer, ret, error);
}

BackReply back_helper_ask(Arena *arena, const char *manager, const char *verb, const BackRequest *request,
                          usec_t timeout) {
        BackReply reply = {};
        Error error;

        int r = ask(arena, manager, verb, request, timeout, &reply, &error);
        if (r < 0)
                reply = (BackReply){ .outcome = HELPER_UNKNOWN, .error = error.message };

        if (reply.outcome != HELPER_DONE)
                reply.error = text_excerpt(arena, or_else(reply.error, "the helper gives no cause"));
        return reply;
}
