#include "daemon/status/view.h"
#include "base/private.h"
#include "core/diagnose/revision.h"
#include "core/fleet/fence.h"
#include "core/repair/explain.h"
#include "core/repair/undo.h"
#include "core/upgrade/packages.h"

static const char *copy(const View *view, const char *text) {
        if (!text)
                return NULL;
        if (view->is_public)
                return text_printable(view->arena, text_for_anybody(view->arena, text));
        return text_printable(view->arena, text_for_root(view->arena, text));
}

static Advice copy_advice(const View *view, Advice advice) {
        return ADVICE(copy(view, advice.text), copy(view, advice.repair_purpose), copy(view, advice.repair_options));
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
                       { copy(view, f->code), f->severity, copy(view, f->message), copy_advice(view, f->advice) });
        return diagnosis;
}

static void show_window(View *view, const Facts *f) {
        if (!calendar_is_set(&f->settings.calendar))
                return;

        usec_t opening = calendar_next_opening(&f->settings.calendar, f->zone, f->now);
        if (opening <= f->now) {
                view->status.window = "open";
                return;
        }

        view->status.window_opens = opening;
        view->status.window =
                arena_printf(view->arena, "shut until %s", calendar_format(view->arena, f->zone, opening));
        if (calendar_in_blackout(&f->settings.calendar, f->zone, f->now))
                view->status.window = arena_printf(view->arena, "%s (blackout)", view->status.window);
}

/* pending.json names an upgrade until the next survey, and none runs while the reload waits for jobs. */
static bool pending_has_been_installed(const DriverFacts *driver) {
        const Pending *pending = &driver->pending;

        return !pending->current && !driver_is_in_step(driver) && driver_is_installed(driver, pending_name(pending));
}

static void show_pending(View *view, const View *old, const DriverFacts *driver) {
        /* Between a change of packages and the survey that follows it, what waited still does. */
        Pending pending = {
                .since = old->status.pending.since,
                .version = old->status.pending.version,
                .too_young = old->status.pending.too_young_until > 0,
                .ripe_at = old->status.pending.too_young_until,
                .no_way_back = old->status.pending.no_way_back,
        };

        if (driver)
                pending = driver->pending;
        if (pending.since == 0 || (driver && pending_has_been_installed(driver)))
                return;

        view->status.pending.since = pending.since;
        view->status.pending.version = copy(view, pending_name(&pending));
        view->status.pending.no_way_back = copy(view, pending.no_way_back);
        if (pending.too_young)
                view->status.pending.too_young_until = pending.ripe_at;
}

static void show_rollback(View *view, const Record *r) {
        view->status.way_back = copy(view, or_else(r->way_back, r->kept_way_back));
        if (!record_has_rollback(r))
                return;

        view->status.rollback.from = copy(view, r->rollback.from);
        view->status.rollback.to = copy(view, r->rollback.to);
        view->status.rollback.cause = copy(view, r->rollback.cause);
}

static void show_soak(View *view, const Soak *soak, const Settings *settings) {
        if (soak->state != SOAK_RUNNING)
                return;

        view->status.soak.version = copy(view, soak->version);
        view->status.soak.since = soak->began_on;
        if (settings->soak < USEC_INFINITY)
                view->status.soak.until = soak->began_on + settings->soak;
}

static void show_bridge(View *view, const View *old, const Decision *d) {
        const char *failure = old->status.bridge.failure;

        view->status.bridge.status = old->status.bridge.status;
        view->status.bridge.since = old->status.bridge.since;
        view->bridge_requests = d->next.bridge.requests;

        if (d->f->driver) {
                view->status.bridge.status = bridge_status(d, &failure);
                if (d->f->diagnosis->verdict != VERDICT_UNKNOWN)
                        view->status.bridge.since = d->f->diagnosis->bridged ? d->f->driver->bridge.since : 0;
        } else if (view->bridge_requests != old->bridge_requests && old->status.diagnosed)
                view->status.bridge.status = BRIDGE_CHANGING;

        if (view->status.bridge.status == BRIDGE_FAILED)
                view->status.bridge.failure = copy(view, failure);
}

static void show_record(View *view, const Record *r) {
        view->status.state = r->state;
        view->status.since = r->since;
        view->status.repair_command = repair_command(view->arena, r);
        view->status.repair_id = copy(view, r->repair.id);
        view->status.failed_proof =
                (FailedProof){ copy(view, r->failed_proof.version), copy(view, r->failed_proof.failures) };
        view->status.paused = r->paused;
        if (r->paused)
                view->status.pause_reason = copy(view, r->pause_reason);

        view->status.last = r->last;
        view->status.last.id = copy(view, r->last.id);
        view->status.last.message = copy(view, result_explain(view->arena, &r->last, view->status.repair_command));
        view->status.last.advice = (Advice){};
        view->status.last.statistics = (Statistics){};

        view->status.armed = options_list(view->arena, r->repair.options);
        FOREACH(rejection, r->rejections) {
                RejectedVersion rejected = {
                        .version = copy(view, rejection->version),
                        .reason = copy(view, rejection->reason),
                        .fleet = rejection->fleet_id != NULL,
                        .for_fleet = rejection->for_fleet,
                };

                APPEND(view->arena, view->status.rejected, rejected);
                if (rejected.fleet)
                        APPEND(view->arena, view->status.fleet_rejected, rejected.version);
        }

        FOREACH(name, r->expedited)
                APPEND(view->arena, view->status.expedited, copy(view, *name));
        FOREACH(name, r->fleet_expedited)
                APPEND(view->arena, view->status.fleet_expedited, copy(view, *name));

        /* During an attempt, it is no news that something is stopped. */
        if (state_has_steps(r->state))
                return;

        FOREACH(undo, r->undo)
                if (undo_is_workload(undo->kind))
                        APPEND(view->arena, view->status.to_start, copy(view, undo_name(view->arena, undo)));
}

static void show_diagnosis(View *view, const View *old, const Decision *d, const Diagnosis *early) {
        const Diagnosis shown = d->f->diagnosis ? diagnosis_of(d) : (Diagnosis){};
        const Diagnosis *diagnosis = d->f->diagnosis ? &shown : NULL;
        const Diagnosis *fresh = diagnosis ? diagnosis : early;

        view->status.diagnosed = old->status.diagnosed || diagnosis;
        view->probed = copy_diagnosis(view, fresh ? fresh : &old->probed);
        view->status.diagnosis = view->probed;
        findings_format_advice(view->arena, &view->status.diagnosis, view->status.repair_command,
                               view->status.blockers);

        view->status.known_verdict = old->status.known_verdict;
        view->status.lasting_verdict = old->status.lasting_verdict;
        if (shown.verdict == VERDICT_UNKNOWN)
                return;

        bool awaits_proof = d->next.cache.arrived_at > 0 && shown.verdict == VERDICT_OK;
        bool awaits_bridge = view->status.bridge.status == BRIDGE_CHANGING && shown.verdict == VERDICT_MISMATCH;

        view->status.known_verdict = shown.verdict;
        if (!state_has_steps(d->next.state) && !awaits_proof && !awaits_bridge)
                view->status.lasting_verdict = shown.verdict;
}

static void show_signal(View *view, const View *old, const Decision *d) {
        Signal signal = signal_of(d);

        view->status.outlook = signal.outlook;
        FOREACH(cause, d->next.person_causes)
                APPEND(view->arena, view->status.person_causes, copy(view, *cause));
        if (d->next.person_causes.n > 0)
                view->status.person_message = copy(view, or_else(signal.message, old->status.person_message));
}

static usec_t blocked_since(const View *old, const Decision *d) {
        if (old->status.blocked_since > 0)
                return old->status.blocked_since;

        /* The wait began before this process did. */
        if (d->next.entered < d->f->started)
                return d->next.since;
        return d->f->now;
}

/* Whether what was shown still holds, as far as the record can tell. */
static bool continues(const View *view, const View *old) {
        if (old->outdated || view->status.state != old->status.state)
                return false;
        return streq(view->status.repair_command, old->status.repair_command);
}

static void show_wait(View *view, const View *old, const Decision *d) {
        bool awaits_facts = d->wait.type == WAIT_FOR_FACTS;
        const char *reason = awaits_facts ? NULL : reason_of(d);
        const char *next = next_of(d);
        Blockers blockers = d->blockers;

        /* While facts are on their way, the last words stand. */
        if (continues(view, old)) {
                if (awaits_facts || (d->is_interlude && blockers.n == 0))
                        blockers = old->status.blockers;
                if (awaits_facts)
                        reason = old->status.reason;
                if (!next)
                        next = old->status.next;
        }

        view->status.reason = copy(view, reason);
        view->status.next = copy(view, next);
        FOREACH(b, blockers) {
                Blocker blocker = view->is_public ? blocker_for_anybody(b) : *b;

                blocker.code = copy(view, blocker.code);
                blocker.object = copy(view, blocker.object);
                blocker.message = copy(view, blocker.message);
                blocker.advice =
                        ADVICE(copy(view, advice_format(d->arena, blocker.advice, view->status.repair_command)));

                /* Others do not learn how many there are of a private kind. */
                if (view->is_public && blocker_traits(b)->summary)
                        blockers_add(view->arena, &view->status.blockers, blocker)->needs_person |= b->needs_person;
                else
                        APPEND(view->arena, view->status.blockers, blocker);
        }

        if (blockers.n > 0)
                view->status.blocked_since = blocked_since(old, d);
}

/* It stays while the driver is probed again, or the journal would get it after each probe. */
static void show_driver_warning(View *view, const View *old, const char *code, bool is_known, const char *message) {
        FOREACH(warning, old->status.warnings)
                if (!is_known && streq(warning->code, code))
                        message = warning->message;

        if (message)
                APPEND(view->arena, view->status.warnings, { code, copy(view, message) });
}

static void show_driver_warnings(View *view, const View *old, const Decision *d) {
        const Facts *f = d->f;
        bool has_verdict = f->driver && f->diagnosis->verdict != VERDICT_UNKNOWN;

        if (f->settings.upgrades == UPGRADES_GATE)
                show_driver_warning(view, old, WARNING_GATE_REFUSED, f->driver,
                                    f->driver ? gate_refusal(view->arena, &f->driver->pending) : NULL);

        show_driver_warning(view, old, WARNING_NO_WAY_BACK, has_verdict,
                            has_verdict ? way_back_explain_absence(view->arena, f, &d->next) : NULL);
}

View view_next(const View *old, const Decision *d, const Diagnosis *early, Warnings warnings) {
        View view = { .arena = arena_new(), .is_public = old->is_public };

        show_record(&view, &d->next);
        show_window(&view, d->f);
        show_pending(&view, old, d->f->driver);
        show_rollback(&view, &d->next);
        show_soak(&view, &d->next.soak, &d->f->settings);
        show_bridge(&view, old, d);
        show_wait(&view, old, d);
        show_diagnosis(&view, old, d, early);
        show_signal(&view, old, d);

        view.status.fence_is_armed = fence_is_armed(d);
        view.status.configuration_error = copy(&view, d->f->settings.error);
        FOREACH(warning, warnings)
                APPEND(view.arena, view.status.warnings, { warning->code, copy(&view, warning->message) });
        show_driver_warnings(&view, old, d);
        return view;
}

void view_done(View *view) {
        arena_free(view->arena);
        *view = (View){};
}
