#include "host/upgrade/helper.h"
#include "base/codec.h"
#include "base/paths.h"
#include "host/upgrade/pending.h"

#define REPLY_MAX (64 * MEBIBYTE)

DEFINE_NAMES(helper_outcome_names, "unknown", "done", "refused", "locked", "failed");

#define SELF HelperRequest
static const Schema request_schema =
        SCHEMA(STRING(cache), STRING(log), STRING(marker), STRINGS(settings), BOOL(security_only), STRINGS(names),
               STRINGS(deferred), STRINGS(keep), OBJECTS(changes, pending_change_schema));
#undef SELF

#define SELF PackageRequest
static const Schema order_schema = SCHEMA(STRINGS(required), STRINGS(optional), STRINGS(pins), BOOL(downgrade));
#undef SELF

#define SELF Offer
static const Schema offer_schema =
        SCHEMA(STRING(name), STRING(version), BOOL(older), BOOL(automatic), STRINGS(depends));
#undef SELF

#define SELF HelperReply
static const Schema reply_schema =
        SCHEMA(ENUM(outcome, helper_outcome_names), STRING(error), OBJECTS(offers, offer_schema), STRINGS(tied),
               OBJECTS(changes, pending_change_schema), STRINGS(requests), STRINGS(files));
#undef SELF

int helper_reply_parse(Arena *arena, Bytes text, HelperReply *ret, Error *error) {
        _cleanup_json_ Json *json = NULL;
        HelperReply reply = {};

        int r = json_parse(text, &json, error);
        if (r < 0)
                return r;

        r = codec_decode(arena, &reply_schema, json, &reply, error);
        if (r < 0)
                return r;

        FOREACH(offer, reply.offers)
                if (!offer->name || !offer->version)
                        return fail(error, -EBADMSG, "an offer has no name or no version");
        FOREACH(change, reply.changes)
                if (!change->name)
                        return fail(error, -EBADMSG, "a change has no name");

        if (reply.outcome != HELPER_DONE)
                reply.error = text_excerpt(arena, or_else(reply.error, "the helper gives no cause"));

        *ret = reply;
        return 0;
}

/* The distribution's own, which has its package manager's modules. RHEL 8 may have no other. */
static const char *find_python(void) {
        static const char *const paths[] = { "/usr/libexec/platform-python", "/usr/bin/python3" };

        FOREACH_ELEMENT(path, paths)
                if (access(*path, X_OK) == 0)
                        return *path;
        return NULL;
}

static int request_open(Json *json) {
        const char *text = json_format(json, false);
        _cleanup_(closep) int fd = file_in_memory(text, strlen(text));
        if (fd < 0)
                return fd;
        if (lseek(fd, 0, SEEK_SET) < 0)
                return negative_errno();
        return TAKE_FD(fd);
}

int helper_run(Arena *arena, const char *script, const char *verb, const char *manager, Json *request, usec_t timeout,
               Bytes *ret_reply, Error *error) {
        const char *path = arena_printf(arena, PKGDATADIR "/helpers/%s", script);
        Exit exit;

        const char *python = find_python();
        if (!python)
                return fail(error, -ENOENT, "%s is asked through Python, and the package python3 is not installed",
                            manager);

        _cleanup_(closep) int input = request_open(request);
        if (input < 0)
                return fail(error, input, "cannot pass a request to %s: %s", path, strerror(-input));

        /* With a file and no pipe, nothing that happens to us ends an install halfway. */
        _cleanup_(closep) int output = file_in_memory("", 0);
        if (output < 0)
                return fail(error, output, "cannot take a reply from %s: %s", path, strerror(-output));

        Command command = {
                .argv = ARGV(python, "-BEsu", path, verb, manager),
                /* needrestart would restart services under the pods that stay. */
                .environment = ARGV(("PATH=" SYSTEM_PATH), "LC_ALL=C", "DEBIAN_FRONTEND=noninteractive",
                                    "APT_LISTCHANGES_FRONTEND=none", "NEEDRESTART_MODE=l"),
                .timeout = timeout,
                .input = input,
                .output = output,
                .errors = getenv("JOURNAL_STREAM") ? ERRORS_INHERIT : ERRORS_DISCARD,
        };

        int r = process_run(arena, &command, &exit);
        if (r < 0)
                return fail(error, r, "cannot run %s: %s", python, strerror(-r));
        if (exit.status != 0)
                return fail(error, -EPROTO, "%s %s %s %s", path, verb, manager, exit_describe(arena, &exit));

        r = file_read(arena, fd_path(arena, output), REPLY_MAX, ret_reply);
        if (r < 0)
                return fail(error, r, "cannot read the reply of %s: %s", path, describe_errno(r));
        return 0;
}

static HelperReply reply_of(Arena *arena, HelperOutcome outcome, const char *prefix, const Error *error) {
        return (HelperReply){ .outcome = outcome, .error = arena_printf(arena, "%s%s", prefix, error->message) };
}

HelperReply helper_ask(Arena *arena, const PackageManager *manager, const char *verb, HelperRequest request,
                       usec_t timeout) {
        HelperReply reply = {};
        Error error;
        Bytes text;

        request.cache = arena_printf(arena, CACHE_DIRECTORY "/%s", manager->name);

        int r = manager->configure(arena, &request, &error);
        if (r < 0)
                return reply_of(arena, HELPER_REFUSED, "", &error);

        _cleanup_json_ Json *json = codec_encode(&request_schema, &request);
        codec_encode_into(json, &order_schema, &request.order);

        r = helper_run(arena, "main.py", verb, manager->name, json, timeout, &text, &error);
        if (r < 0)
                return reply_of(arena, HELPER_UNKNOWN, "", &error);

        r = helper_reply_parse(arena, text, &reply, &error);
        if (r < 0)
                return reply_of(arena, HELPER_UNKNOWN, "the helper's reply cannot be read: ", &error);
        return reply;
}

HelperRequest helper_request_for(Arena *arena, const Pending *pending) {
        HelperRequest request = { .order.required = pending->requests, .changes = pending->changes };

        FOREACH(change, pending->changes)
                if (change->to)
                        APPEND(arena, request.order.pins, arena_printf(arena, "%s=%s", change->name, change->to));
        return request;
}
