#include "core/cure.h"
#include "core/rejection.h"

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

static Cure upgrade_cure(Arena *arena, const Facts *f, Cure cure) {
        const Pending *pending = &f->driver->pending;

        cure.options.upgrade = true;
        cure.target = or_else(pending->version, cure.target);
        cure.cause = arena_printf(arena, "Packages of driver %s were waiting behind the gate.", cure.target);
        /* With the version as it is, no process can meet a mismatch, so nobody has to go. */
        cure.remedy = pending->needs_reboot                 ? REMEDY_REBOOT :
                      streq(cure.target, f->driver->loaded) ? REMEDY_REFRESH :
                                                              REMEDY_RELOAD;
        return cure;
}

Cure cure_for(Arena *arena, const Facts *f, const Record *r) {
        const Diagnosis *diagnosis = f->diagnosis;
        Cure cure = { diagnosis->remedy, r->repair.options, diagnosis->versions.libraries,
                      diagnosis->findings.n > 0 ? diagnosis->findings.items[0].message : NULL };
        bool for_the_system = false;

        if (diagnosis->verdict == VERDICT_ABSENT || !cure.target || f->driver->operator_root)
                return cure;
        if (upgrade_is_due(f, r))
                cure = upgrade_cure(arena, f, cure);

        if (cure.options.reboot) {
                cure.remedy = REMEDY_REBOOT;
                cure.cause = cure.options.upgrade || verdict_is_failing(diagnosis->verdict) ? cure.cause :
                                                                                              "A reboot was requested.";
        } else if (cure.remedy == REMEDY_RELOAD && reboot_is_allowed(&f->settings, cure.options) &&
                   (f->settings.reboot == REBOOT_ALWAYS || r->repair.pinned))
                cure.remedy = REMEDY_REBOOT;
        else if (cure.remedy == REMEDY_NONE && diagnosis->verdict == VERDICT_OK && system_asks_for_reboot(f)) {
                cure.remedy = REMEDY_REBOOT;
                cure.cause = "The system asked for a reboot.";
                for_the_system = true;
        }

        cure.options.reboot_spent = r->reboot_boot_id && !streq(r->reboot_boot_id, f->boot_id) &&
                                    (for_the_system ? r->reboot_was_required : streq(r->reboot_target, cure.target));
        return cure;
}
