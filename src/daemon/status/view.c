#include "daemon/status/view.h"
#include "core/repair/request.h"
#include "core/repair/undo.h"

static const char *copy(const View *view, const char *text) {
        return text ? text_printable(view->arena, text) : NULL;
}

static void copy_diagnosis(View *view, const Diagnosis *from) {
        const Versions *v = &from->versions;

        view->diagnosis =
                (Diagnosis){ .verdict = from->verdict,
                             .remedy = from->remedy,
                             .versions = { copy(view, v->loaded), copy(view, v->on_disk), copy(view, v->libraries) } };
        FOREACH(f, from->findings)
                APPEND(view->arena, view->diagnosis.findings,
                       { copy(view, f->code), f->severity, copy(view, f->message), copy(view, f->advice) });
}

static void show_window(View *view, const Facts *f) {
        if (!calendar_is_set(&f->settings.calendar))
                return;

        usec_t opening = calendar_next_opening(&f->settings.calendar, f->zone, f->now);
        view->window_opens = opening > f->now ? opening : 0;
        view->window = opening > f->now ? arena_printf(view->arena, "shut until %s",
                                                       calendar_format(view->arena, f->zone, opening)) :
                                          "open";
}

static void show_pending(View *view, const View *old, const DriverFacts *driver) {
        /* Between a change of packages and the survey that follows it, what waited still does. */
        view->pending_since = driver ? driver->pending.since : old->pending_since;
        if (view->pending_since > 0)
                view->pending_version = copy(view, driver ? driver->pending.version : old->pending_version);
}

static void show_record(View *view, const Record *r) {
        bool rests = r->state == STATE_IDLE || r->state == STATE_WAITING || r->state == STATE_FAILED;

        view->armed = options_list(view->arena, r->repair.options);
        FOREACH(rejection, r->rejections)
                APPEND(view->arena, view->rejections,
                       { copy(view, rejection->version), copy(view, rejection->reason), rejection->by_request });

        FOREACH(undo, r->undo)
                if (rests && undo->kind != UNDO_HOOKS && undo_name(view->arena, undo))
                        APPEND(view->arena, view->to_start, copy(view, undo_name(view->arena, undo)));
}

View view_next(const View *old, const Decision *d, Warnings warnings) {
        const Record *r = &d->next;
        bool carries_over = !d->reason && r->state == old->state && !old->outdated;
        View view = { .arena = arena_new(),
                      .diagnosed = old->diagnosed || d->f->diagnosis,
                      .state = r->state,
                      .since = r->since,
                      .last = r->last };

        copy_diagnosis(&view, d->f->diagnosis ? d->f->diagnosis : &old->diagnosis);
        view.repair_id = copy(&view, r->repair.id);
        view.pause_reason = r->paused ? copy(&view, r->pause_reason) : NULL;
        view.last.id = copy(&view, r->last.id);
        view.last.message = copy(&view, r->last.message);
        view.known_verdict = view.diagnosis.verdict == VERDICT_UNKNOWN ? old->known_verdict : view.diagnosis.verdict;
        view.last.statistics = (Statistics){};
        view.configuration_error = copy(&view, d->f->settings.error);
        FOREACH(warning, warnings)
                APPEND(view.arena, view.warnings, { warning->code, copy(&view, warning->message) });
        show_record(&view, r);
        show_window(&view, d->f);
        show_pending(&view, old, d->f->driver);

        view.reason = copy(&view, carries_over ? old->reason : d->reason);

        Blockers blockers = carries_over ? old->blockers : d->blockers;
        FOREACH(b, blockers)
                APPEND(view.arena, view.blockers,
                       { copy(&view, b->code), copy(&view, b->object), copy(&view, b->message), copy(&view, b->advice),
                         b->type });
        if (view.blockers.n > 0)
                view.blocked_since = old->blocked_since > 0     ? old->blocked_since :
                                     r->entered < d->f->started ? r->since :
                                                                  d->f->now;
        return view;
}

void view_done(View *view) {
        arena_free(view->arena);
        *view = (View){};
}

bool view_same_findings(const View *a, const View *b) {
        if (a->diagnosis.findings.n != b->diagnosis.findings.n)
                return false;

        for (size_t i = 0; i < a->diagnosis.findings.n; i++) {
                const Finding *x = a->diagnosis.findings.items + i, *y = b->diagnosis.findings.items + i;

                if (x->severity != y->severity || !streq(x->message, y->message) || !streq(x->advice, y->advice))
                        return false;
        }
        return true;
}

bool view_same_rejections(const View *a, const View *b) {
        if (a->rejections.n != b->rejections.n)
                return false;

        for (size_t i = 0; i < a->rejections.n; i++) {
                const Rejection *x = a->rejections.items + i, *y = b->rejections.items + i;

                if (!streq(x->version, y->version) || !streq(x->reason, y->reason))
                        return false;
        }
        return true;
}

bool view_has_warning(const View *view, const Warning *warning) {
        FOREACH(other, view->warnings)
                if (streq(other->message, warning->message))
                        return true;
        return false;
}

bool view_has_blocker(const View *view, const Blocker *blocker) {
        FOREACH(b, view->blockers)
                if (streq(b->code, blocker->code) && streq(b->object, blocker->object) &&
                    streq(b->message, blocker->message))
                        return true;
        return false;
}
