/* Going back to saved packages. The survey saves the installed driver's packages before an upgrade. The way back is the
 * newest of those sets that is neither installed nor rejected.
 *
 * A rollback in the record is the goal of any repair, until it has passed validation or is cancelled. Four things put
 * one there: an attempt that blames its driver (blame.c), a soak that fails (soak.c), and, in this file, a person's
 * request or a rejected driver that somebody has installed. install.c has the step that carries it out. */

#include "core/upgrade/rollback.h"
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
        if (install->state != INSTALL_NONE) {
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
        if (!rollback_is_due(r) || f->diagnosis->remedy == REMEDY_MANUAL || !f->diagnosis->versions.libraries)
                return false;

        /* A person has installed another driver. */
        return !driver_is_installed(f->driver, r->rollback.from);
}

const char *way_back_unasked(const Decision *d, const char *ran_last) {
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
        if (record_has_rollback(r) && has_lost_its_reason(r, d->f))
                r->rollback = (Rollback){};

        /* Somebody has installed the rejected driver again after a failed rollback. A retry has to undo that. */
        if (record_has_rollback(r) && r->state == STATE_FAILED && driver_is_installed(d->f->driver, r->rollback.from))
                r->rollback.state = ROLLBACK_STATE_DUE;

        if (rollback_is_due(r) || d->f->diagnosis->verdict == VERDICT_ABSENT || d->f->driver->operator_root)
                return;

        const Rejection *rejection = rejection_of_incoming(r, d->f->driver);
        if (rejection && may_go_back_unasked(d))
                r->rollback = rollback_make(rejection->version, r->way_back,
                                            rejection_describe_installed(d->arena, rejection));
}

Rollback rollback_on_offer(const Record *r) {
        const char *from = name_is_revision(r->way_back) ? r->revision : r->installed;

        /* The install that it undoes has not reached the libraries. */
        if (streq(from, r->way_back))
                from = r->attempt.install.to;

        if (!from || !r->way_back)
                return (Rollback){};
        return rollback_make(from, r->way_back, "A rollback was requested.");
}

int rollback_request(Arena *arena, Record *r, Error *error) {
        Rollback rollback = rollback_on_offer(r);

        if (record_has_rollback(r)) {
                r->rollback.state = ROLLBACK_STATE_DUE;
                return 0;
        }

        if (rollback.state == ROLLBACK_STATE_NONE)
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

static bool rollback_takes_reboot(const Facts *f, const Record *r) {
        const Saved *saved = driver_find_saved(f->driver, r->rollback.to);

        /* On a host that is out of service anyway, the packages go back even if the reboot has to wait for a person. */
        if (r->attempt.stage == STAGE_COMMITTED && !reboot_is_allowed(&f->settings, r->repair.options))
                return false;

        if (saved && saved->needs_reboot)
                return true;
        return f->diagnosis->remedy == REMEDY_REBOOT || !driver_can_reload(f->driver);
}

/* The module that it goes back to is still loaded, so the saved packages end the mismatch, and nobody has to go. */
static bool rollback_is_live(const Facts *f, const Record *r) {
        const Saved *saved = driver_find_saved(f->driver, r->rollback.to);

        if (remedy_disturbs(r->attempt.remedy) || !saved || saved->needs_reboot)
                return false;
        return streq(f->driver->loaded, r->rollback.to) || streq(r->loaded_revision, r->rollback.to);
}

void rollback_aim(Arena *arena, const Facts *f, const Record *r, Goal *goal) {
        goal->options.upgrade = true;
        goal->options.rollback_to = r->rollback.to;
        goal->name = r->rollback.to;
        goal->target = name_version(arena, r->rollback.to);
        goal->cause = r->rollback.cause;

        if (rollback_is_live(f, r))
                goal->remedy = REMEDY_REFRESH;
        else if (rollback_takes_reboot(f, r))
                goal->remedy = REMEDY_REBOOT;
        else
                goal->remedy = REMEDY_RELOAD;
}
