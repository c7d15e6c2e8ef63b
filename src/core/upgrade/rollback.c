/* A rollback in the record is the goal of any repair, until it has passed validation or is cancelled. It is put there
 * by blame.c, soak.c or arrival.c when a driver fails, and by this file for a person's request, or for a rejected
 * driver that is installed or has been booted. way-back.c says where it leads. */

#include "core/upgrade/rollback.h"
#include "base/sentence.h"
#include "core/diagnose/bridge.h"
#include "core/upgrade/rejection.h"
#include "core/upgrade/way-back.h"

/* After a boot, udev may be about to load the module. */
#define BOOT_GRACE USEC_PER_MINUTE

static bool has_third_driver(const Record *r, const Facts *f) {
        /* Packages that are half installed may show any version. */
        if (f->diagnosis->remedy == REMEDY_MANUAL || !f->diagnosis->versions.libraries)
                return false;

        /* A rollback that was cut off may have brought the old files back, and not run their packages' scripts. */
        bool has_begun =
                r->rollback.state == ROLLBACK_STATE_INSTALLED || r->attempt.operation.type == OPERATION_ROLLBACK;
        if (has_begun && driver_is_installed(f->driver, r->rollback.to))
                return false;
        return !driver_is_installed(f->driver, r->rollback.from);
}

static bool has_lost_its_reason(const Record *r, const Facts *f) {
        bool is_under_way = state_has_steps(r->state);

        if (is_under_way && r->attempt.stage == STAGE_COMMITTED)
                return r->state == STATE_VALIDATING && !rollback_is_to_kept(r) && has_third_driver(r, f);
        if (!is_under_way && r->rollback.blame != BLAME_NONE && !rejection_find(r, r->rollback.from))
                return true;
        if (rejection_find(r, r->rollback.to))
                return true;

        /* It is loaded already, or no longer could be. In `failed`, a retry has yet to validate it. */
        if (rollback_is_to_kept(r))
                return r->state <= STATE_WAITING && !streq(r->kept_way_back, r->rollback.to);

        /* A person has installed another driver. */
        return rollback_is_due(r) && has_third_driver(r, f);
}

static bool may_go_back_unasked(Decision *d) {
        const Record *r = &d->next;
        const Facts *f = d->f;

        if (r->state > STATE_WAITING || r->paused || settings_are_being_read(f))
                return false;
        if (f->settings.mode == MODE_REPORT || f->settings.error)
                return false;

        if (f->driver->loaded)
                return true;
        return !r->module_was_loaded && await_uptime(d, f->started + BOOT_GRACE) == PROGRESS_DONE;
}

/* The rollback of the packages follows that of the module at once, and its result is the one that stays on show. */
static const char *describe_cause(const Decision *d, const Rejection *rejection) {
        const RepairResult *last = &d->next.last;
        const char *cause = rejection_describe(d->arena, rejection);

        if (last->result != RESULT_ROLLED_BACK || last->statistics.remedy != REMEDY_RELOAD || !d->f->diagnosis->bridged)
                return cause;
        if (!streq(last->statistics.from, rejection->version))
                return cause;
        return SENTENCES(d->arena, cause, last->statistics.cause);
}

/* For a rejected driver that somebody has installed, or that a boot has loaded. */
static void go_back_unasked(Decision *d) {
        const DriverFacts *driver = d->f->driver;
        Record *r = &d->next;
        const Rejection *failing = rejection_of_failing(r, driver);
        const Rejection *rejection = failing ? failing : rejection_of_incoming(r, driver);

        if (!rejection)
                return;

        Rollback rollback = way_back_choose(d, rejection->version, describe_cause(d, rejection));
        if (rollback.state == ROLLBACK_STATE_DUE && !way_back_has_packages(d, rollback.to))
                return;

        /* Somebody has replaced its packages already. */
        if (rollback.state == ROLLBACK_STATE_DUE && !driver_is_installed(driver, rejection->version))
                return;

        /* The module that runs is another, and has not failed. */
        if (rollback.state == ROLLBACK_STATE_KEPT && driver->loaded && !failing)
                return;

        if (rollback.state != ROLLBACK_STATE_NONE && may_go_back_unasked(d))
                r->rollback = rollback;
}

void rollback_notice_driver(Decision *d) {
        Record *r = &d->next;

        if (r->attempt.operation.id)
                return;
        if (record_has_rollback(r) && has_lost_its_reason(r, d->f))
                r->rollback = (Rollback){};

        /* Somebody has installed the rejected driver again after a failed rollback. A retry has to undo that. */
        if (r->rollback.state == ROLLBACK_STATE_INSTALLED && r->state == STATE_FAILED &&
            driver_is_installed(d->f->driver, r->rollback.from))
                r->rollback.state = ROLLBACK_STATE_DUE;

        if (rollback_is_due(r) || rollback_is_to_kept(r))
                return;
        if (d->f->diagnosis->verdict != VERDICT_ABSENT && !d->f->driver->operator_root)
                go_back_unasked(d);
}

int rollback_request(Arena *arena, Record *r, Error *error) {
        Rollback rollback = rollback_on_offer(r);

        if (r->rollback.state == ROLLBACK_STATE_INSTALLED)
                r->rollback.state = ROLLBACK_STATE_DUE;
        if (record_has_rollback(r))
                return 0;

        if (rollback.state == ROLLBACK_STATE_NONE)
                return fail(error, -ENOENT,
                            "There is no way back: this host has no saved packages of another version that is not "
                            "rejected, and no kept driver that it could load. An old driver is kept until the new one "
                            "has passed validation and any soak. Packages are saved with Upgrades=gate.");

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

Remedy rollback_remedy(const Facts *f, const Record *r) {
        if (!streq(f->driver->loaded, r->rollback.to))
                return REMEDY_RELOAD;
        if (driver_is_in_step(f->driver))
                return f->diagnosis->remedy;
        if (!bridge_is_in_use(f->driver))
                return REMEDY_RELOAD;
        return bridge_has_stale_files(f->driver) ? REMEDY_REFRESH : REMEDY_NONE;
}

void rollback_aim(Arena *arena, const Facts *f, const Record *r, Goal *goal) {
        goal->options.despite_mistake = r->repair.options.now;

        /* Such a host does no useful work, and the fence has taken it out of service. */
        if (rejection_of_failing(r, f->driver)) {
                goal->options.now = true;
                goal->needs_no_slot = f->settings.fence != ANSWER_NO && !r->fence_lifted && !host_only_reports(f);
        }

        goal->options.upgrade = rollback_is_due(r);
        goal->options.rollback_to = r->rollback.to;
        goal->name = r->rollback.to;
        goal->target = name_version(arena, r->rollback.to);
        goal->cause = r->rollback.cause;

        if (rollback_is_to_kept(r))
                goal->remedy = rollback_remedy(f, r);
        else if (rollback_is_live(f, r))
                goal->remedy = REMEDY_REFRESH;
        else if (rollback_takes_reboot(f, r))
                goal->remedy = REMEDY_REBOOT;
        else
                goal->remedy = REMEDY_RELOAD;
}
