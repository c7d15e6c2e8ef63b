/* What becomes of a new driver that does not work, during the attempt that brings it in. A step calls
 * blame_driver() when its install fails, it does not load, or it does not pass validation.
 *
 * 1. Nothing is blamed during a rollback. Nor is a driver that did not come through the gate, if the one before it was
 *    the same or is not known. The attempt then fails, and nothing is rejected.
 * 2. Otherwise its version is rejected in the record. The rejection is also for the fleet if the driver came through
 *    the gate, or if the host is about to go back.
 * 3. If there is a way back, the same attempt turns back: it starts its steps again, with `roll-back` in the place of
 *    `install`, and ends as "rolled-back". One that had not closed the host backs out, and the rollback queues as any
 *    repair does. With no way back the attempt fails, and the host stays closed.
 *
 * A driver that passes validation and then fails on a canary within Soak= is rejected by soak.c instead. */

#include "base/sentence.h"
#include "core/repair/attempt.h"
#include "core/repair/steps.h"
#include "core/upgrade/rejection.h"
#include "core/upgrade/rollback.h"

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
        r->repair.error = ADVICE(NULL);
        r->repair.not_before = 0;

        attempt->stage = STAGE_COMMITTED;
        attempt->warnings = NULL;
        /* A rollback has a reboot of its own. */
        attempt->reboot_asked = false;
        attempt_retarget(d, name_version(d->arena, r->rollback.to));
        return attempt_begin_steps(d, /* installs= */ true);
}

static bool target_is_from_gate(const Decision *d) {
        const Attempt *attempt = &d->next.attempt;

        if (attempt->install.state == INSTALL_NONE)
                return false;
        return streq(name_version(d->arena, attempt->install.to), attempt->target);
}

/* Where the attempt can turn back to, or NULL. */
static const char *way_back_of_attempt(const Decision *d) {
        const Record *r = &d->next;
        const Install *install = &r->attempt.install;

        if (!target_is_from_gate(d))
                return way_back_unasked(d, or_else(r->attempt.from, r->last_loaded));

        if (install->state == INSTALL_IRREVERSIBLE)
                return NULL;
        if (rejection_covering(r, name_version(d->arena, install->from), install->from))
                return NULL;
        return install->from;
}

static Progress turn_back_or_fail(Decision *d, const char *name, const char *cause) {
        const Install *install = &d->next.attempt.install;
        const char *way_back = way_back_of_attempt(d);

        if (way_back && !streq(way_back, name))
                return turn_back(d, rollback_make(name, way_back, cause));
        if (!target_is_from_gate(d))
                return attempt_fail(d, "%s", cause);

        const char *blocker = or_else(install->no_way_back, arena_printf(d->arena, "%s is rejected", install->from));
        return attempt_fail(d, "%s",
                            SENTENCES(d->arena, cause, arena_printf(d->arena, "It was not rolled back: %s.", blocker)));
}

/* The driver that the attempt brings in, or NULL if it is none to blame. */
static const char *newcomer(const Decision *d) {
        const Attempt *attempt = &d->next.attempt;

        if (record_has_rollback(&d->next))
                return NULL;
        if (target_is_from_gate(d))
                return attempt->install.to;

        /* The target of a lost record is no version. */
        const char *before = or_else(attempt->from, d->next.last_loaded);
        if (!before || streq(before, attempt->target) || !version_is_valid(attempt->target))
                return NULL;
        return attempt->target;
}

Progress blame_driver(Decision *d, const char *reason, const char *format, ...) {
        const char *name = newcomer(d);
        va_list arguments;

        va_start(arguments, format);
        const char *cause = arena_vprintf(d->arena, format, arguments);
        va_end(arguments);

        /* The driver that the host ran last is not to blame if it fails now. */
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

Progress refuse_rejected_driver(Decision *d) {
        const Record *r = &d->next;
        const Rejection *rejection = rejection_of_incoming(r, d->f->driver);

        /* Other packages are about to replace it, or the attempt loads nothing. */
        if (!rejection || rollback_is_due(r) || attempt_will_install(&r->attempt))
                return PROGRESS_DONE;
        if (r->attempt.remedy == REMEDY_REFRESH && driver_is_in_step(d->f->driver))
                return PROGRESS_DONE;

        const char *cause = rejection_describe_installed(d->arena, rejection);
        if (r->attempt.stage != STAGE_COMMITTED || record_has_rollback(r))
                return attempt_back_out(d, "%s", cause);

        d->next.attempt.target = d->f->diagnosis->versions.libraries;

        /* A retry alone would only end here again. */
        if (!way_back_of_attempt(d))
                cause = SENTENCES(d->arena, cause, rejection_advise_approval(d->arena, rejection));
        return turn_back_or_fail(d, rejection->version, cause);
}
