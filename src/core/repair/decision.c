#include "core/repair/decision.h"

#define USAGE_MAX_AGE (2 * USEC_PER_SEC)

void want(Decision *d, Action action) {
        APPEND(d->arena, d->actions, action);
}

void wake_at(Decision *d, usec_t uptime) {
        if (uptime < USEC_INFINITY && (d->wake_at == 0 || uptime < d->wake_at))
                d->wake_at = uptime;
}

void wake_on(Decision *d, usec_t realtime) {
        wake_at(d, d->f->uptime + (realtime - MIN(realtime, d->f->now)));
}

bool reached(Decision *d, usec_t uptime) {
        if (d->f->uptime >= uptime)
                return true;

        wake_at(d, uptime);
        return false;
}

bool expired(Decision *d, usec_t span) {
        return reached(d, d->next.entered + span);
}

bool rested(Decision *d) {
        return reached(d, d->next.repair.not_before);
}

State stay(Decision *d, const char *format, ...) {
        va_list arguments;

        va_start(arguments, format);
        d->reason = arena_vprintf(d->arena, format, arguments);
        d->brief = NULL;
        va_end(arguments);
        return d->next.state;
}

State stay_for(Decision *d, Action action, const char *what) {
        const Outcome *outcome = facts_outcome(d->f, action.type, action.target);

        /* A Node's edits are sent together, once the decision is complete. */
        if (action.type != ACTION_PATCH_NODE)
                want(d, action);

        /* One failure is mostly a conflict with another writer, and gone at the next try. */
        if (outcome && outcome->failures > 1)
                return stay(d, "%s keeps failing: %s.", what, outcome->detail);
        return stay(d, "%s.", what);
}

State looking(Decision *d) {
        return d->next.state;
}

void conclude(Decision *d, Result result, const char *message) {
        d->next.last = (RepairResult){ d->next.last.serial + 1, d->next.repair.id, result, message, .time = d->f->now };
}

State finish(Decision *d, Result result, const char *message) {
        conclude(d, result, message);
        d->next.repair = (Repair){};
        d->next.attempt = (Attempt){};
        return STATE_IDLE;
}

static State end_attempt(Decision *d, bool failed, const char *cause) {
        Record *r = &d->next;

        r->repair.setback = cause;
        r->attempt.order = NULL;
        if (!failed) {
                r->attempt.ending = RESULT_BACKED_OUT;
                return STATE_RESTORING;
        }

        r->attempt.taken_apart = true;
        r->repair.setback = advice_in_failed(d->arena, cause);
        /* It was meant for that moment, and a retry may come days later. */
        r->repair.options.now = false;
        conclude(d, RESULT_FAILED, r->repair.setback);
        return STATE_FAILED;
}

State back_out(Decision *d, const char *format, ...) {
        va_list arguments;

        va_start(arguments, format);
        const char *cause = arena_vprintf(d->arena, format, arguments);
        va_end(arguments);
        return end_attempt(d, d->next.attempt.taken_apart, cause);
}

State give_up(Decision *d, const char *format, ...) {
        va_list arguments;

        va_start(arguments, format);
        const char *cause = arena_vprintf(d->arena, format, arguments);
        va_end(arguments);
        return end_attempt(d, true, cause);
}

static bool observe(Decision *d, ActionType type, const char *what) {
        const Outcome *outcome = facts_outcome(d->f, type, NULL);

        want(d, (Action){ .type = type });
        if (outcome && outcome->failures > 0)
                stay(d, "Cannot probe %s: %s.", what, outcome->detail);
        return false;
}

bool have_driver(Decision *d) {
        return d->f->driver || observe(d, ACTION_PROBE_DRIVER, "the driver");
}

bool have_verdict(Decision *d) {
        if (!have_driver(d))
                return false;
        if (d->f->diagnosis->verdict == VERDICT_UNKNOWN)
                stay(d, "%s", diagnosis_explain(d->arena, d->f->diagnosis));
        return d->f->diagnosis->verdict != VERDICT_UNKNOWN;
}

bool have_reboot_request(Decision *d) {
        return !d->f->settings.follow_reboot_required || d->f->driver->reboot_required != ANSWER_UNKNOWN ||
               observe(d, ACTION_PROBE_DRIVER, "the driver");
}

bool have_usage(Decision *d) {
        return (d->f->usage && d->f->uptime <= d->f->usage_seen + USAGE_MAX_AGE) ||
               observe(d, ACTION_PROBE_USAGE, "the driver's users");
}

bool have_source(Decision *d, const Source *source) {
        if (!source->known && source->error)
                stay(d, "%s. The repair goes on once the cluster can be read.", source->error);
        return source->known;
}

bool have_node(Decision *d) {
        return have_source(d, &d->f->cluster.node_source);
}

usec_t poll_interval(const Decision *d, usec_t shortest) {
        usec_t waited = d->f->uptime - MIN(d->next.entered, d->f->uptime);

        return MIN(MAX(waited / 20, shortest), USEC_PER_MINUTE);
}

void poll_driver(Decision *d, usec_t shortest) {
        if (reached(d, d->f->driver_seen + poll_interval(d, shortest)))
                want(d, (Action){ .type = ACTION_PROBE_DRIVER });
}

void poll_usage(Decision *d, usec_t shortest) {
        if (reached(d, d->f->usage_seen + poll_interval(d, shortest)))
                want(d, (Action){ .type = ACTION_PROBE_USAGE });
}

void edit_label(Decision *d, const char *key, const char *value) {
        if (!streq(label_get(d->f->cluster.node->labels, key), value))
                APPEND(d->arena, d->patch.labels, { key, value });
}

void edit_annotation(Decision *d, const char *key, const char *value) {
        if (!streq(label_get(d->f->cluster.node->annotations, key), value))
                APPEND(d->arena, d->patch.annotations, { key, value });
}
