#include "core/repair/request.h"
#include "core/repair/attempt.h"
#include "core/upgrade/rejection.h"
#include "core/upgrade/rollback.h"

#define REJECTIONS_MAX 1000

DEFINE_NAMES(verb_names, "repair", "retry", "cancel", "pause", "resume", "disarm", "reject", "approve", "rollback",
             "bridge", "bridge off", "release");

bool verb_starts_repair(Verb verb) {
        return verb == VERB_REPAIR || verb == VERB_RETRY || verb == VERB_ROLLBACK;
}

int request_parse(const char *text, Request *ret, Error *error) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        Strings words = text_split(arena, text_lower(arena, text), WHITESPACE ",");
        Request request = { .verb = VERB_REPAIR };

        if (words.n == 0 || !matches(words.items[0], "repair reboot retry rollback cancel disarm resume"))
                return fail(error, -EINVAL, "It has to be repair, reboot, retry, rollback, cancel, disarm or resume.");

        if (streq(words.items[0], "reboot"))
                request.options.reboot = true;
        else
                request.verb = (Verb) value_of(&verb_names, words.items[0]);

        for (size_t i = 1; i < words.n; i++) {
                bool *option = option_by_name(&request.options, words.items[i] + strspn(words.items[i], "-"));

                if (!option || !verb_starts_repair(request.verb))
                        return fail(error, -EINVAL, "%s has no option %s.", words.items[0], words.items[i]);
                *option = true;
        }

        *ret = request;
        return 0;
}

const char *request_format(Arena *arena, const Request *request) {
        const char *parts[] = { name_of(&verb_names, request->verb),
                                option_names_format(arena, options_list(arena, request->options)), request->version,
                                request->reason };
        Strings words = {};

        FOREACH_ELEMENT(part, parts)
                if (!isempty(*part))
                        APPEND(arena, words, *part);
        return strings_join(arena, words, " ");
}

bool request_restrains(const Request *request) {
        Verb verb = request->verb;

        return verb == VERB_PAUSE || verb == VERB_CANCEL || verb == VERB_DISARM || verb == VERB_REJECT;
}

const char *request_inheritance(Arena *arena, const Request *request, Strings armed) {
        Strings own = options_list(arena, request->options);

        FOREACH(name, own)
                armed = strings_without(arena, armed, *name);
        if (!verb_starts_repair(request->verb) || armed.n == 0)
                return NULL;

        return arena_printf(arena,
                            "It adds to options that are armed already: %s. To drop them all: lockstepctl disarm",
                            option_names_format(arena, armed));
}

/* A cancel ends the repair, and would take any later request with it. */
static int check_not_cancelled(const Record *r, Error *error) {
        if (record_is_being_cancelled(r))
                return fail(error, -EBUSY, "The repair is being cancelled. Wait for that: lockstepctl cancel --wait");
        return 0;
}

static int apply_repair(Arena *arena, Record *r, Options options, const char *fresh_id, Error *error) {
        if (r->state == STATE_FAILED)
                return fail(error, -EBUSY,
                            "The last repair failed. Fix the cause that `lockstepctl status` shows, then run: "
                            "lockstepctl %s",
                            request_format(arena, &(Request){ VERB_RETRY, .options = options }));
        if (r->paused)
                return fail(error, -EBUSY, "Repairs are paused on this host (%s). To go on: lockstepctl resume",
                            r->pause_reason);
        if (r->state == STATE_WAITING && r->attempts >= ATTEMPTS_MAX && r->repair.errors > 0)
                return fail(error, -EBUSY, "%d attempts have not fixed it. To try again: lockstepctl retry",
                            ATTEMPTS_MAX);
        if (check_not_cancelled(r, error) < 0)
                return -EBUSY;

        options_arm(&r->repair.options, options);
        /* The bound is on our own reboots. Each that a person asks for is a new one. */
        if (options.reboot && !r->attempt.reboot_asked)
                r->reboot_boot_id = NULL;

        r->repair.id = or_else(r->repair.id, fresh_id);
        r->repair.requested = true;
        if (!r->attempt.operation.id)
                r->repair.not_before = 0;
        return 0;
}

static int apply_retry(Record *r, Options options, Error *error) {
        if (r->state != STATE_FAILED && r->state != STATE_WAITING)
                return fail(error, -EINVAL, "There is nothing to retry: the state is %s.",
                            name_of(&state_names, r->state));
        if (check_not_cancelled(r, error) < 0)
                return -EBUSY;

        options_arm(&r->repair.options, options);
        r->attempts = 0;
        r->repair.errors = 0;
        r->repair.not_before = 0;
        r->reboot_boot_id = NULL;
        r->repair.retry = r->state == STATE_FAILED;
        return 0;
}

static int apply_rollback(Arena *arena, Record *r, Options options, const char *fresh_id, Error *error) {
        if (check_not_cancelled(r, error) < 0)
                return -EBUSY;
        if (state_has_steps(r->state) || r->attempt.operation.id)
                return fail(error, -EBUSY, "A repair is under way, in the state %s. Wait for its end: lockstepctl wait",
                            name_of(&state_names, r->state));
        if (r->paused)
                return fail(error, -EBUSY, "Repairs are paused on this host (%s). To go on: lockstepctl resume",
                            r->pause_reason);

        int result = rollback_request(arena, r, error);
        if (result < 0)
                return result;

        /* What was tried for another version does not count against this one. */
        if (r->state != STATE_IDLE)
                result = apply_retry(r, options, error);
        if (result < 0 || r->state == STATE_FAILED)
                return result;
        return apply_repair(arena, r, options, fresh_id, error);
}

static int apply_cancel(Record *r, const char *fresh_id, Error *error) {
        if (!r->repair.id && !record_is_fenced(r) && !r->rollback.to)
                return fail(error, -EINVAL,
                            "There is no repair to cancel. To keep one from starting: lockstepctl pause");

        r->repair.id = or_else(r->repair.id, fresh_id);
        r->repair.cancel = true;
        return 0;
}

static int apply_reject(Arena *arena, Record *r, const Request *request, Error *error) {
        if (!name_is_valid(request->version))
                return fail(error, -EINVAL, "\"%s\" is not a driver's version, such as 580.95.05.", request->version);
        if (r->rejections.n >= REJECTIONS_MAX)
                return fail(error, -E2BIG, "%d versions are rejected already. Approve one first.", REJECTIONS_MAX);

        rejection_add(arena, r,
                      (Rejection){ request->version, or_else(request->reason, "no reason given"), .by_request = true });
        return 0;
}

static int apply_approve(Arena *arena, Record *r, const char *version, Error *error) {
        const Rejection *rejection = rejection_find(r, version);

        if (!rejection)
                return fail(error, -ENOENT,
                            "Driver %s is not rejected here. To list those that are: lockstepctl status", version);

        if (rejection->fleet_id) {
                r->approved = strings_without(arena, r->approved, rejection->fleet_id);
                APPEND(arena, r->approved, rejection->fleet_id);
        }

        rejection_drop(arena, r, version);
        return 0;
}

static int apply_release(Record *r, Error *error) {
        if (r->state == STATE_FAILED)
                return fail(error, -EBUSY,
                            "The last repair failed. To give the host back as it is: lockstepctl cancel");
        if (state_has_steps(r->state))
                return fail(error, -EBUSY, "A repair is under way. Wait for its end: lockstepctl wait");
        if (!record_slot_kept_for(r))
                return fail(error, -ENOENT, "This host keeps no slot or lock after a rollback.");

        r->slurm.slot_kept_for = NULL;
        r->lock.kept_for = NULL;
        return 0;
}

void record_pause(Record *r, const char *reason, usec_t until) {
        r->paused = true;
        r->pause_reason = or_else(reason, "no reason given");
        r->paused_until = until;
}

void record_resume(Record *r) {
        r->paused = false;
        r->pause_reason = NULL;
        r->paused_until = 0;
}

int request_apply(Arena *arena, Record *r, const Request *request, const char *fresh_id, Error *error) {
        switch (request->verb) {
        case VERB_REPAIR:
                return apply_repair(arena, r, request->options, fresh_id, error);
        case VERB_RETRY:
                return apply_retry(r, request->options, error);
        case VERB_CANCEL:
                return apply_cancel(r, fresh_id, error);
        case VERB_REJECT:
                return apply_reject(arena, r, request, error);
        case VERB_APPROVE:
                return apply_approve(arena, r, request->version, error);

        case VERB_ROLLBACK:
                return apply_rollback(arena, r, request->options, fresh_id, error);

        case VERB_BRIDGE:
        case VERB_BRIDGE_OFF:
                r->bridge = (BridgeRequest){
                        .wanted = answer(request->verb == VERB_BRIDGE),
                        .requests = r->bridge.requests + 1,
                };
                return 0;

        case VERB_RELEASE:
                return apply_release(r, error);
        case VERB_DISARM:
                r->repair.options = (Options){};
                r->repair.retry = false;
                return 0;

        case VERB_PAUSE:
                record_pause(r, request->reason, request->until);
                return 0;

        case VERB_RESUME:
                record_resume(r);
                return 0;
        }
        return fail(error, -EINVAL, "Unknown request.");
}
