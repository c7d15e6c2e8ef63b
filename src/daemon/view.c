#include "daemon/view.h"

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

View view_next(const View *old, const Decision *d) {
        const Record *r = &d->next;
        bool carries_over = !d->reason && r->state == old->state;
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
        view.reason = copy(&view, carries_over ? old->reason : d->reason);

        Blockers blockers = carries_over ? old->blockers : d->blockers;
        FOREACH(b, blockers)
                APPEND(view.arena, view.blockers,
                       { copy(&view, b->code), copy(&view, b->object), copy(&view, b->message),
                         copy(&view, b->advice) });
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

bool view_has_blocker(const View *view, const Blocker *blocker) {
        FOREACH(b, view->blockers)
                if (streq(b->code, blocker->code) && streq(b->object, blocker->object) &&
                    streq(b->message, blocker->message))
                        return true;
        return false;
}
