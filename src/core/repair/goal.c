#include "core/repair/goal.h"
#include "core/plan/canaries.h"
#include "core/repair/steps.h"
#include "core/upgrade/rejection.h"
#include "core/upgrade/rollback.h"

static bool system_asks_for_reboot(const Facts *f) {
        return f->settings.follow_reboot_required && f->driver->reboot_required == ANSWER_YES;
}

static bool needs_nothing(const Diagnosis *diagnosis) {
        return diagnosis->verdict == VERDICT_OK && diagnosis->remedy == REMEDY_NONE;
}

Remedy remedy_due(const Facts *f, const Record *r) {
        if (r->attempt.module_is_outdated)
                return remedy_for_outdated_module(f->driver);
        return f->diagnosis->remedy;
}

static bool upgrade_is_due(const Facts *f, const Record *r) {
        const Pending *pending = &f->driver->pending;

        if (f->settings.upgrades != UPGRADES_GATE || !needs_nothing(f->diagnosis))
                return false;
        if (!pending_waits(pending) || pending->too_young || rejection_of_pending(r, f->driver))
                return false;
        if (r->attempt.remedy != REMEDY_NONE)
                return attempt_will_upgrade(&r->attempt);

        /* One that cannot be made must not keep a reboot waiting. */
        if (pending->blocker || canaries_hold_upgrade(f))
                return !r->repair.options.reboot && !system_asks_for_reboot(f);
        return true;
}

static void aim_at_upgrade(Arena *arena, const Facts *f, Goal *goal) {
        const Pending *pending = &f->driver->pending;

        goal->options.upgrade = true;
        goal->target = or_else(pending->version, goal->target);
        goal->name = or_else(pending->revision, goal->target);
        goal->cause = arena_printf(arena, "Packages of driver %s were waiting behind the gate.", goal->name);

        bool changes_driver = !streq(goal->name, f->driver->loaded);

        if (pending->needs_reboot || (changes_driver && !driver_can_reload(f->driver)))
                goal->remedy = REMEDY_REBOOT;
        else if (!changes_driver)
                /* With the driver as it is, no process can meet a mismatch, so nobody has to go. */
                goal->remedy = REMEDY_REFRESH;
        else
                goal->remedy = REMEDY_RELOAD;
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

static void aim_at_rollback(Arena *arena, const Facts *f, const Record *r, Goal *goal) {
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

static bool reboots_instead_of_reloading(const Facts *f, const Record *r) {
        if (f->settings.reboot == REBOOT_ALWAYS)
                return true;
        return f->settings.reboot == REBOOT_WHEN_NEEDED && r->repair.pinned;
}

Goal goal_for(Arena *arena, const Facts *f, const Record *r) {
        const Diagnosis *diagnosis = f->diagnosis;

        assert(diagnosis);

        Goal goal = {
                .remedy = remedy_due(f, r),
                .options = r->repair.options,
                .target = diagnosis->versions.libraries,
                .name = diagnosis->versions.libraries,
                .cause = diagnosis->findings.n > 0 ? diagnosis->findings.items[0].message : NULL,
        };

        goal.options.returning = r->attempt.node.returning;
        goal.options.evict_jobs |= r->attempt.jobs_overdue;
        goal.options.module_is_outdated = r->attempt.module_is_outdated;

        if (rollback_is_due(r))
                aim_at_rollback(arena, f, r, &goal);
        else if (diagnosis->verdict == VERDICT_ABSENT || !goal.target || f->driver->operator_root)
                return goal;
        else if (upgrade_is_due(f, r))
                aim_at_upgrade(arena, f, &goal);

        bool was_rebooted_for_it = streq(r->reboot_target, goal.name) && !r->attempt.module_is_outdated;

        if (goal.options.reboot) {
                goal.remedy = REMEDY_REBOOT;
                if (!goal.options.upgrade && !verdict_is_failing(diagnosis->verdict))
                        goal.cause = "A reboot was requested.";
        } else if (goal.remedy == REMEDY_RELOAD && reboots_instead_of_reloading(f, r))
                goal.remedy = REMEDY_REBOOT;
        else if (goal.remedy == REMEDY_NONE && needs_nothing(diagnosis) && system_asks_for_reboot(f)) {
                goal.remedy = REMEDY_REBOOT;
                goal.cause = "The system asked for a reboot.";
                was_rebooted_for_it = r->reboot_was_required;
        }

        if (r->reboot_boot_id && !streq(r->reboot_boot_id, f->boot_id))
                goal.options.reboot_spent = was_rebooted_for_it;
        return goal;
}
