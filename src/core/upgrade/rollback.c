#include "core/upgrade/rollback.h"
#include "base/sentence.h"
#include "core/repair/attempt.h"
#include "core/repair/steps.h"
#include "core/upgrade/rejection.h"

/* After a boot, udev may be about to load the module. A host that runs a rejected driver keeps it. */
#define BOOT_GRACE USEC_PER_MINUTE

static bool is_rejected(const Record *r, const Saved *saved) {
        return rejection_covering(r, saved->version, saved->revision);
}

static bool is_installed(const DriverFacts *driver, const Record *r, const Saved *saved) {
        if (!streq(saved->version, r->installed))
                return false;
        return !saved->revision || !driver->revision || streq(saved->revision, driver->revision);
}

/* Only what the probe has just found on the disk counts. */
static const char *find_way_back(const DriverFacts *driver, const Record *r) {
        const Install *install = &r->attempt.install;
        const Saved *newest = NULL;

        /* An install that failed may have left the libraries as they were. */
        if (install->to) {
                const Saved *before = driver_find_saved(driver, install->from);

                if (before && !is_rejected(r, before))
                        return install->from;
        }

        FOREACH(saved, driver->saved) {
                if (is_installed(driver, r, saved) || is_rejected(r, saved))
                        continue;
                if (!newest || saved->time > newest->time)
                        newest = saved;
        }
        if (!newest)
                return NULL;
        return streq(newest->version, r->installed) ? newest->revision : newest->version;
}

static bool has_lost_its_reason(const Record *r, const Facts *f) {
        bool is_under_way = state_has_steps(r->state);

        if (is_under_way && r->attempt.stage == STAGE_COMMITTED)
                return false;
        if (!is_under_way && !rejection_find(r, r->rollback.from))
                return true;
        if (rejection_find(r, r->rollback.to))
                return true;

        /* Packages that are half installed may show any version. */
        if (r->rollback.installed || f->diagnosis->remedy == REMEDY_MANUAL || !f->diagnosis->versions.libraries)
                return false;

        /* A person has installed another driver. */
        return !driver_is_installed(f->driver, r->rollback.from);
}

/* Saved packages outlive the gate, and may be several upgrades old by now. Only a person may go back that far. */
static const char *way_back_unasked(const Decision *d, const char *ran_last) {
        const Record *r = &d->next;

        if (!r->way_back || d->f->settings.rollback == ROLLBACK_NO)
                return NULL;
        if (!streq(name_version(d->arena, r->way_back), ran_last) && !rejection_find(r, ran_last))
                return NULL;
        return r->way_back;
}

static bool may_go_back_unasked(Decision *d) {
        const Record *r = &d->next;
        const Facts *f = d->f;

        if (r->state > STATE_WAITING || r->paused || settings_are_being_read(f))
                return false;
        if (f->settings.mode == MODE_REPORT || f->settings.error || !way_back_unasked(d, r->last_loaded))
                return false;
        if (driver_find_saved(f->driver, r->way_back)->blocker)
                return false;

        if (f->driver->loaded)
                return true;
        return !r->module_was_loaded && await_uptime(d, f->started + BOOT_GRACE) == PROGRESS_DONE;
}

void rollback_notice_driver(Decision *d) {
        Record *r = &d->next;
        const char *way_back = find_way_back(d->f->driver, r);

        if (!streq(way_back, r->way_back))
                r->way_back = arena_strdup(d->arena, way_back);

        if (r->attempt.operation.id)
                return;
        if (r->rollback.to && has_lost_its_reason(r, d->f))
                r->rollback = (Rollback){};
        if (rollback_is_due(r) || d->f->diagnosis->verdict == VERDICT_ABSENT || d->f->driver->operator_root)
                return;

        const Rejection *rejection = rejection_of_incoming(r, d->f->driver);
        if (rejection && may_go_back_unasked(d))
                r->rollback = (Rollback){
                        .from = rejection->version,
                        .to = r->way_back,
                        .cause = rejection_describe_installed(d->arena, rejection),
                };
}

Rollback rollback_on_offer(const Record *r) {
        Rollback rollback = {
                .from = name_is_revision(r->way_back) ? r->revision : r->installed,
                .to = r->way_back,
                .cause = "A rollback was requested.",
        };

        /* The install that it undoes has not reached the libraries. */
        if (streq(rollback.from, rollback.to))
                rollback.from = r->attempt.install.to;
        if (!rollback.from)
                rollback.to = NULL;
        return rollback;
}

int rollback_request(Arena *arena, Record *r, Error *error) {
        Rollback rollback = rollback_on_offer(r);

        if (r->rollback.to) {
                r->rollback.installed = false;
                return 0;
        }

        if (!rollback.to)
                return fail(error, -ENOENT,
                            "There is no way back: this host has no saved packages of another version that is not "
                            "rejected. They are saved before an upgrade, with Upgrades=gate.");

        Rejection rejection = {
                .version = rollback.from,
                .reason = arena_printf(arena, "somebody went back to %s", rollback.to),
                .by_request = true,
                .for_fleet = true,
        };

        rejection_add(arena, r, rejection);
        r->rollback = rollback;
        return 0;
}

const char *rollback_blocker(Arena *arena, const Facts *f, const char *name) {
        if (f->settings.rollback == ROLLBACK_NO)
                return "Rollback=no";
        if (f->driver->pending.no_way_back)
                return f->driver->pending.no_way_back;
        if (!driver_find_saved(f->driver, name))
                return arena_printf(arena, "the packages of %s are not saved", name);
        return NULL;
}

/* The host is still closed, and the attempt keeps its slot, its undo list and its baseline. */
static Progress turn_back(Decision *d, Rollback rollback) {
        Record *r = &d->next;
        Attempt *attempt = &r->attempt;
        const char *cause = rollback.cause;

        r->rollback = rollback;

        /* A load has not closed the host, so the rollback queues as any repair does. */
        if (!remedy_disturbs(attempt->remedy))
                return attempt_back_out(d, "%s", cause);

        d->notice = arena_printf(d->arena, "Going back to driver %s. %s", r->rollback.to, cause);
        r->statistics.cause = cause;
        r->repair.error = NULL;
        r->repair.not_before = 0;

        attempt->stage = STAGE_COMMITTED;
        attempt->warnings = NULL;
        /* A rollback has a reboot of its own. */
        attempt->reboot_asked = false;
        attempt_retarget(d, name_version(d->arena, r->rollback.to));
        return attempt_begin_steps(d, /* installs= */ true);
}

const char *attempt_explain_install(const Decision *d) {
        const Install *install = &d->next.attempt.install;

        /* The cause is shown long after the host has gone back, when the advice would mislead. */
        if (install->to && !install->no_way_back)
                return diagnosis_list_faults(d->arena, d->f->diagnosis);
        return diagnosis_explain_errors(d->arena, d->f->diagnosis);
}

static bool target_is_from_gate(const Decision *d) {
        const Attempt *attempt = &d->next.attempt;

        return attempt->install.to && streq(name_version(d->arena, attempt->install.to), attempt->target);
}

/* Where the attempt can turn back to, or NULL. */
static const char *way_back_of_attempt(const Decision *d) {
        const Record *r = &d->next;
        const Install *install = &r->attempt.install;

        if (!target_is_from_gate(d))
                return way_back_unasked(d, or_else(r->attempt.from, r->last_loaded));

        if (install->no_way_back || rejection_covering(r, name_version(d->arena, install->from), install->from))
                return NULL;
        return install->from;
}

static Progress turn_back_or_fail(Decision *d, const char *name, const char *cause) {
        const Install *install = &d->next.attempt.install;
        const char *way_back = way_back_of_attempt(d);

        if (way_back && !streq(way_back, name))
                return turn_back(d, (Rollback){ .from = name, .to = way_back, .cause = cause });
        if (!target_is_from_gate(d))
                return attempt_fail(d, "%s", cause);

        const char *blocker = or_else(install->no_way_back, arena_printf(d->arena, "%s is rejected", install->from));
        return attempt_fail(d, "%s",
                            SENTENCES(d->arena, cause, arena_printf(d->arena, "It was not rolled back: %s.", blocker)));
}

/* The driver that the attempt brings in, or NULL if the host has run that one before. */
static const char *newcomer(const Decision *d) {
        const Attempt *attempt = &d->next.attempt;

        if (d->next.rollback.to)
                return NULL;
        if (target_is_from_gate(d))
                return attempt->install.to;

        /* The target of a lost record is no version. */
        const char *before = or_else(attempt->from, d->next.last_loaded);
        if (!before || streq(before, attempt->target) || !version_is_valid(attempt->target))
                return NULL;
        return attempt->target;
}

Progress attempt_blame_driver(Decision *d, const char *reason, const char *format, ...) {
        const char *name = newcomer(d);
        va_list arguments;

        va_start(arguments, format);
        const char *cause = arena_vprintf(d->arena, format, arguments);
        va_end(arguments);

        /* A driver that worked here before is not to blame if it fails now. */
        if (!name)
                return attempt_fail(d, "%s", cause);

        /* A host that goes back frees its slot, so only the rejection keeps the next one from trying. */
        Rejection rejection = {
                .version = name,
                .reason = reason,
                .for_fleet = target_is_from_gate(d) || way_back_of_attempt(d),
                .has_failed = true,
        };
        rejection_add(d->arena, &d->next, rejection);

        Progress p = turn_back_or_fail(d, name, cause);
        if (d->next.state == STATE_FAILED)
                d->next.repair.blamed = name;
        return p;
}

Progress attempt_refuse_rejected(Decision *d) {
        const Record *r = &d->next;
        const Rejection *rejection = rejection_of_incoming(r, d->f->driver);

        /* Other packages are about to replace it, or the attempt loads nothing. */
        if (!rejection || rollback_is_due(r) || attempt_will_install(&r->attempt))
                return PROGRESS_DONE;
        if (r->attempt.remedy == REMEDY_REFRESH && driver_is_in_step(d->f->driver))
                return PROGRESS_DONE;

        const char *cause = rejection_describe_installed(d->arena, rejection);
        if (r->attempt.stage != STAGE_COMMITTED || r->rollback.to)
                return attempt_back_out(d, "%s", cause);

        d->next.attempt.target = d->f->diagnosis->versions.libraries;

        /* A retry alone would only end here again. */
        if (!way_back_of_attempt(d))
                cause = SENTENCES(d->arena, cause, rejection_advise_approval(d->arena, rejection));
        return turn_back_or_fail(d, rejection->version, cause);
}
