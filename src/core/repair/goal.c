#include "core/repair/goal.h"
#include "core/repair/rejection.h"

static bool system_asks_for_reboot(const Facts *f) {
        return f->settings.follow_reboot_required && f->driver->reboot_required == ANSWER_YES;
}

static bool upgrade_is_due(const Facts *f, const Record *r) {
        const Pending *pending = &f->driver->pending;

        if (f->settings.upgrades != UPGRADES_GATE || f->diagnosis->verdict != VERDICT_OK ||
            f->diagnosis->remedy != REMEDY_NONE || !pending_waits(pending))
                return false;
        if (rejection_of_pending(r, f->driver))
                return false;
        if (r->attempt.remedy != REMEDY_NONE)
                return r->attempt.upgrade;
        /* One that cannot be made must not keep a reboot waiting. */
        return !pending->objection || !(r->repair.options.reboot || system_asks_for_reboot(f));
}

static Goal upgrade_goal(Arena *arena, const Facts *f, Goal goal) {
        const Pending *pending = &f->driver->pending;

        goal.options.upgrade = true;
        goal.target = or_else(pending->version, goal.target);
        goal.cause = arena_printf(arena, "Packages of driver %s were waiting behind the gate.", goal.target);
        /* With the version as it is, no process can meet a mismatch, so nobody has to go. */
        goal.remedy = pending->needs_reboot                 ? REMEDY_REBOOT :
                      streq(goal.target, f->driver->loaded) ? REMEDY_REFRESH :
                                                              REMEDY_RELOAD;
        return goal;
}

Goal goal_for(Arena *arena, const Facts *f, const Record *r) {
        const Diagnosis *diagnosis = f->diagnosis;
        Goal goal = { diagnosis->remedy, r->repair.options, diagnosis->versions.libraries,
                      diagnosis->findings.n > 0 ? diagnosis->findings.items[0].message : NULL };
        bool for_the_system = false;

        if (diagnosis->verdict == VERDICT_ABSENT || !goal.target || f->driver->operator_root)
                return goal;
        if (upgrade_is_due(f, r))
                goal = upgrade_goal(arena, f, goal);

        if (goal.options.reboot) {
                goal.remedy = REMEDY_REBOOT;
                goal.cause = goal.options.upgrade || verdict_is_failing(diagnosis->verdict) ? goal.cause :
                                                                                              "A reboot was requested.";
        } else if (goal.remedy == REMEDY_RELOAD && reboot_is_allowed(&f->settings, goal.options) &&
                   (f->settings.reboot == REBOOT_ALWAYS || r->repair.pinned))
                goal.remedy = REMEDY_REBOOT;
        else if (goal.remedy == REMEDY_NONE && diagnosis->verdict == VERDICT_OK && system_asks_for_reboot(f)) {
                goal.remedy = REMEDY_REBOOT;
                goal.cause = "The system asked for a reboot.";
                for_the_system = true;
        }

        goal.options.reboot_spent = r->reboot_boot_id && !streq(r->reboot_boot_id, f->boot_id) &&
                                    (for_the_system ? r->reboot_was_required : streq(r->reboot_target, goal.target));
        return goal;
}
