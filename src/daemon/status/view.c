#include "daemon/status/view.h"
#include "base/private.h"
#include "core/diagnose/revision.h"
#include "core/repair/next.h"
#include "core/repair/request.h"
#include "core/repair/standing.h"
#include "core/repair/undo.h"

static const char *copy(const View *view, const char *text) {
        if (!text)
                return NULL;
        if (view->is_public)
                return text_printable(view->arena, text_for_anybody(view->arena, text));
        return text_printable(view->arena, text_for_root(view->arena, text));
}

static Diagnosis copy_diagnosis(const View *view, const Diagnosis *from) {
        const Versions *v = &from->versions;
        Diagnosis diagnosis = {
                .verdict = from->verdict,
                .remedy = from->remedy,
                .bridged = from->bridged,
                .versions = { copy(view, v->loaded), copy(view, v->on_disk), copy(view, v->libraries) },
        };

        FOREACH(f, from->findings)
                APPEND(view->arena, diagnosis.findings,
                       { copy(view, f->code), f->severity, copy(view, f->message), copy(view, f->advice) });
        return diagnosis;
}

static void show_window(View *view, const Facts *f) {
        if (!calendar_is_set(&f->settings.calendar))
                return;

        usec_t opening = calendar_next_opening(&f->settings.calendar, f->zone, f->now);
        if (opening <= f->now) {
                view->window = "open";
                return;
        }

        view->window_opens = opening;
        view->window = arena_printf(view->arena, "shut until %s", calendar_format(view->arena, f->zone, opening));
        if (calendar_in_blackout(&f->settings.calendar, f->zone, f->now))
                view->window = arena_printf(view->arena, "%s (blackout)", view->window);
}

static void show_pending(View *view, const View *old, const DriverFacts *driver) {
        /* Between a change of packages and the survey that follows it, what waited still does. */
        Pending pending = {
                .since = old->pending_since,
                .version = old->pending_version,
                .too_young = old->pending_ripe_at > 0,
                .ripe_at = old->pending_ripe_at,
                .no_way_back = old->no_way_back,
        };

        if (driver)
                pending = driver->pending;
        if (pending.since == 0)
                return;

        view->pending_since = pending.since;
        view->pending_version = copy(view, pending_name(&pending));
        view->no_way_back = copy(view, pending.no_way_back);
        if (pending.too_young)
                view->pending_ripe_at = pending.ripe_at;
}

static void show_rollback(View *view, const Record *r) {
        view->way_back = copy(view, r->way_back);
        if (!r->rollback.to)
                return;

        view->rollback.from = copy(view, r->rollback.from);
        view->rollback.to = copy(view, r->rollback.to);
        view->rollback.cause = copy(view, r->rollback.cause);
}

static void show_soak(View *view, const Soak *soak, const Settings *settings) {
        if (!soak->boot_id || soak->began_on == 0)
                return;

        view->soak_version = copy(view, soak->version);
        view->soak_since = soak->began_on;
        if (settings->soak < USEC_INFINITY)
                view->soak_until = soak->began_on + settings->soak;
}

static void show_bridge(View *view, const View *old, const Decision *d) {
        const char *failure = old->bridge_failure;

        view->bridge = old->bridge;
        view->bridged_since = old->bridged_since;
        view->bridge_requests = d->next.bridge.requests;

        if (d->f->driver) {
                view->bridge = bridge_status(d, &failure);
                if (d->f->diagnosis->verdict != VERDICT_UNKNOWN)
                        view->bridged_since = d->f->diagnosis->bridged ? d->f->driver->bridge.since : 0;
        } else if (view->bridge_requests != old->bridge_requests && old->diagnosed)
                view->bridge = BRIDGE_CHANGING;

        if (view->bridge == BRIDGE_FAILED)
                view->bridge_failure = copy(view, failure);
}

static void show_record(View *view, const Record *r) {
        view->state = r->state;
        view->since = r->since;
        view->repair_command = repair_command(view->arena, r);
        view->repair_id = copy(view, r->repair.id);
        if (r->paused)
                view->pause_reason = copy(view, r->pause_reason);

        view->last = r->last;
        view->last.id = copy(view, r->last.id);
        view->last.message = copy(view, advice_adapt(view->arena, r->last.message, view->repair_command));
        view->last.statistics = (Statistics){};

        view->armed = options_list(view->arena, r->repair.options);
        FOREACH(rejection, r->rejections)
                APPEND(view->arena, view->rejections,
                       { .version = copy(view, rejection->version),
                         .reason = copy(view, rejection->reason),
                         .for_fleet = rejection->for_fleet,
                         .fleet_id = copy(view, rejection->fleet_id) });

        /* During an attempt, it is no news that something is stopped. */
        if (state_has_steps(r->state))
                return;

        FOREACH(undo, r->undo)
                if (undo_is_workload(undo->kind))
                        APPEND(view->arena, view->to_start, copy(view, undo_name(view->arena, undo)));
}

static void show_diagnosis(View *view, const View *old, const Diagnosis *diagnosis, const Diagnosis *early) {
        const Diagnosis *fresh = diagnosis ? diagnosis : early;

        view->diagnosed = old->diagnosed || diagnosis;
        view->probed = copy_diagnosis(view, fresh ? fresh : &old->probed);
        view->diagnosis = view->probed;
        findings_adapt(view->arena, &view->diagnosis, view->repair_command);

        view->known_verdict = old->known_verdict;
        if (diagnosis && diagnosis->verdict != VERDICT_UNKNOWN)
                view->known_verdict = diagnosis->verdict;
}

static usec_t blocked_since(const View *old, const Decision *d) {
        if (old->blocked_since > 0)
                return old->blocked_since;

        /* The wait began before this process did. */
        if (d->next.entered < d->f->started)
                return d->next.since;
        return d->f->now;
}

/* Whether what was shown still holds, as far as the record can tell. */
static bool continues(const View *view, const View *old) {
        if (old->outdated || view->state != old->state)
                return false;
        return streq(view->repair_command, old->repair_command);
}

static void show_wait(View *view, const View *old, const Decision *d) {
        const char *reason = d->reason;
        const char *next = next_of(d);
        Blockers blockers = d->blockers;

        /* While facts are on their way, the last words stand. */
        if (continues(view, old)) {
                if (!reason || (d->is_interlude && blockers.n == 0))
                        blockers = old->blockers;
                if (!reason)
                        reason = old->reason;
                if (!next)
                        next = old->next;
        }

        view->reason = copy(view, reason);
        view->next = copy(view, next);
        FOREACH(b, blockers) {
                Blocker blocker = view->is_public ? blocker_for_anybody(b) : *b;

                blocker.code = copy(view, blocker.code);
                blocker.object = copy(view, blocker.object);
                blocker.message = copy(view, blocker.message);
                blocker.advice = copy(view, blocker.advice);

                /* Others do not learn how many there are of a private kind. */
                if (view->is_public && blocker_traits(b)->summary)
                        blockers_add(view->arena, &view->blockers, blocker);
                else
                        APPEND(view->arena, view->blockers, blocker);
        }

        if (blockers.n > 0)
                view->blocked_since = blocked_since(old, d);
}

static void show_gate_refusal(View *view, const View *old, const Facts *f) {
        const char *refusal = NULL;

        if (f->settings.upgrades != UPGRADES_GATE)
                return;

        /* It stays while the driver is probed again, or the journal would get it after each probe. */
        FOREACH(warning, old->warnings)
                if (streq(warning->code, WARNING_GATE_REFUSED))
                        refusal = warning->message;

        if (f->driver)
                refusal = gate_refusal(view->arena, &f->driver->pending);
        if (refusal)
                APPEND(view->arena, view->warnings, { WARNING_GATE_REFUSED, copy(view, refusal) });
}

View view_next(const View *old, const Decision *d, const Diagnosis *early, Warnings warnings) {
        View view = { .arena = arena_new(), .is_public = old->is_public, .outlook = outlook_of(d) };

        show_record(&view, &d->next);
        show_diagnosis(&view, old, d->f->diagnosis, early);
        show_window(&view, d->f);
        show_pending(&view, old, d->f->driver);
        show_rollback(&view, &d->next);
        show_soak(&view, &d->next.soak, &d->f->settings);
        show_bridge(&view, old, d);
        show_wait(&view, old, d);

        view.configuration_error = copy(&view, d->f->settings.error);
        FOREACH(warning, warnings)
                APPEND(view.arena, view.warnings, { warning->code, copy(&view, warning->message) });
        show_gate_refusal(&view, old, d->f);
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

Strings view_fleet_rejections(Arena *arena, const View *view) {
        Strings versions = {};

        FOREACH(rejection, view->rejections)
                if (rejection->fleet_id)
                        APPEND(arena, versions, rejection->version);
        return versions;
}

bool view_has_warning(const View *view, const Warning *warning) {
        FOREACH(other, view->warnings)
                if (streq(other->message, warning->message))
                        return true;
        return false;
}

bool view_is_blocked_by(const View *view, const Blocker *blocker) {
        FOREACH(b, view->blockers)
                if (streq(b->code, blocker->code) && streq(b->object, blocker->object))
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
