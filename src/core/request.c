#include "core/request.h"
#include "core/steps.h"

DEFINE_NAMES(option_names, "disable-eviction", "evict-bare-pods", "delete-emptydir-data", "evict-jobs", "now", "reboot",
             "stop-users");

bool *option_by_name(Options *options, const char *name) {
        bool *fields[] = { &options->disable_eviction,
                           &options->evict_bare_pods,
                           &options->delete_empty_dir_data,
                           &options->evict_jobs,
                           &options->now,
                           &options->reboot,
                           &options->stop_users };
        int i = value_of(&option_names, name);

        return i < 0 || (size_t) i >= ELEMENTSOF(fields) ? NULL : fields[i];
}

int request_parse(const char *text, Request *ret, Error *error) {
        static const char *const verbs[] = { "repair", "retry", "cancel" };
        _cleanup_(arena_freep) Arena *arena = arena_new();
        Strings words = text_split(arena, text, WHITESPACE ",");

        bool reboot = words.n > 0 && streq(words.items[0], "reboot");
        int verb = reboot      ? VERB_REPAIR :
                   words.n > 0 ? value_of(&(Names){ verbs, ELEMENTSOF(verbs) }, words.items[0]) :
                                 -EINVAL;
        if (verb < 0)
                return fail(error, -EINVAL, "It has to be repair, reboot, retry or cancel.");

        Request request = { .verb = verb, .options.reboot = reboot };
        for (size_t i = 1; i < words.n; i++) {
                bool *option = option_by_name(&request.options, words.items[i] + strspn(words.items[i], "-"));

                if (!option || request.verb != VERB_REPAIR)
                        return fail(error, -EINVAL, "%s has no option %s.", words.items[0], words.items[i]);
                *option = true;
        }

        *ret = request;
        return 0;
}

static int apply_repair(Record *r, Options options, const char *fresh_id, Error *error) {
        if (r->state == STATE_FAILED)
                return fail(error, -EBUSY, "The last repair failed. Use retry or cancel; lockstepctl status says why.");
        if (r->paused)
                return fail(error, -EBUSY, "Repairs are paused on this host (%s). Run lockstepctl resume first.",
                            r->pause_reason);
        if (r->state == STATE_WAITING && r->attempts >= ATTEMPTS_MAX && r->repair.setbacks > 0)
                return fail(error, -EBUSY, "%d attempts have not mended it. Use lockstepctl retry.", ATTEMPTS_MAX);

        for (size_t i = 0; i < option_names.n; i++)
                *option_by_name(&r->repair.options, option_names.items[i]) |=
                        *option_by_name(&options, option_names.items[i]);

        if (options.stop_users) {
                r->repair.options.users_listed = options.users_listed;
                r->repair.options.users = options.users;
        }
        /* The bound is on our own reboots. Each that a person asks for is a new one. */
        if (options.reboot && !r->attempt.reboot_asked)
                r->reboot_boot_id = NULL;

        r->repair.id = or_else(r->repair.id, fresh_id);
        r->repair.requested = true;
        if (!r->attempt.order)
                r->repair.not_before = 0;
        return 0;
}

int request_apply(Record *r, const Request *request, const char *fresh_id, Error *error) {
        switch (request->verb) {
        case VERB_REPAIR:
                return apply_repair(r, request->options, fresh_id, error);

        case VERB_RETRY:
                if (r->state != STATE_FAILED && r->state != STATE_WAITING)
                        return fail(error, -EINVAL, "There is nothing to retry: the state is %s.",
                                    name_of(&state_names, r->state));
                r->attempts = r->repair.setbacks = r->repair.not_before = 0;
                r->reboot_boot_id = NULL;
                r->repair.retry = r->state == STATE_FAILED;
                return 0;

        case VERB_CANCEL:
                if (!r->repair.id && !r->fenced)
                        return fail(error, -EINVAL,
                                    "There is no repair to cancel. To keep one from starting: lockstepctl pause");
                r->repair.id = or_else(r->repair.id, fresh_id);
                r->repair.cancel = true;
                return 0;

        case VERB_PAUSE:
        case VERB_RESUME:
                r->paused = request->verb == VERB_PAUSE;
                r->pause_reason = r->paused ? or_else(request->reason, "no reason given") : NULL;
                r->paused_until = request->until;
                return 0;
        }
        return fail(error, -EINVAL, "Unknown request.");
}
