#include "core/repair/guard.h"
#include "base/private.h"
#include "core/diagnose/findings.h"
#include "core/repair/operation.h"
#include "core/repair/outside.h"
#include "core/upgrade/rejection.h"
#include "core/upgrade/upgrade.h"

static const char *describe_change(Arena *arena, const Diagnosis *diagnosis) {
        return arena_printf(arena, "the verdict is now %s, with the remedy %s",
                            name_of(&verdict_names, diagnosis->verdict), name_of(&remedy_names, diagnosis->remedy));
}

static const char *version_blocker(Arena *arena, const Facts *f, const Record *r) {
        const char *libraries = f->diagnosis->versions.libraries;

        if (!streq(libraries, r->attempt.target))
                return arena_printf(arena, "the libraries are now %s", libraries);
        return NULL;
}

static const char *load_blocker(Arena *arena, const Facts *f, const Record *r, Remedy remedy) {
        if (remedy_due(f, r) != remedy)
                return describe_change(arena, f->diagnosis);
        if (remedy == REMEDY_REFRESH)
                return NULL;
        if (rollback_is_to_kept(r))
                return kept_driver_blocker(arena, f, r->rollback.to);

        if (f->driver->disk.signature_passes != ANSWER_YES)
                return "the kernel may refuse the module's signature";
        if (remedy == REMEDY_RELOAD)
                return version_blocker(arena, f, r);
        return NULL;
}

static const char *without_full_stop(Arena *arena, const char *sentence) {
        if (endswith(sentence, "."))
                return arena_strndup(arena, sentence, strlen(sentence) - 1);
        return sentence;
}

static const char *reboot_blocker(Arena *arena, const Facts *f, const Record *r) {
        const char *other_version = version_blocker(arena, f, r);
        if (other_version)
                return other_version;

        Goal goal = goal_for(arena, f, r);
        if (goal.remedy != REMEDY_REBOOT)
                return describe_change(arena, f->diagnosis);
        if (initramfs_is_stale(f->driver))
                return "the initramfs is stale";

        Plan plan = plan_make(arena, f, REMEDY_REBOOT, goal.options);
        FOREACH(blocker, plan.blockers) {
                /* It may be the very line that allowed the reboot that no longer parses. */
                if (blocker->type == BLOCKER_REBOOT_NEEDED && f->settings.error)
                        continue;
                if (blocker_traits(blocker)->forbids_reboot)
                        return without_full_stop(arena, blocker->message);
        }
        return NULL;
}

static const char *driver_blocker(Arena *arena, const Facts *f, const Record *r) {
        if (f->diagnosis->verdict == VERDICT_UNKNOWN)
                return describe_change(arena, f->diagnosis);

        const Rejection *rejection = rejection_of_incoming(r, f->driver);
        if (rejection && operation_loads(r->attempt.operation.type) && !rollback_is_to_kept(r))
                return arena_printf(arena, "driver %s has been rejected", rejection->version);

        switch (r->attempt.operation.type) {
        case OPERATION_REFRESH:
                return load_blocker(arena, f, r, REMEDY_REFRESH);
        case OPERATION_LOAD:
                return load_blocker(arena, f, r, REMEDY_LOAD);
        case OPERATION_RELOAD:
                return load_blocker(arena, f, r, REMEDY_RELOAD);
        case OPERATION_UPGRADE:
                if (!gate_may_install(f, r))
                        return describe_change(arena, f->diagnosis);
                return install_blocker(arena, f, r);
        case OPERATION_REBOOT:
                return reboot_blocker(arena, f, r);
        case OPERATION_BUILD:
                if (f->diagnosis->remedy != REMEDY_BUILD)
                        return describe_change(arena, f->diagnosis);
                return NULL;
        case OPERATION_ROLLBACK:
                return record_has_rollback(r) ? NULL : "the record has no rollback";
        case OPERATION_INITRAMFS:
                return NULL;
        case OPERATION_NONE:
                break;
        }
        return "the record has no operation";
}

static const char *usage_blocker(Arena *arena, const Facts *f, const Record *r) {
        const Usage *usage = f->usage;
        const User *user = operation_find_user(f, &r->attempt, r->attempt.operation.type);
        bool may_lose_partitions = r->attempt.partitions > 0 || r->repair.options.reboot;

        if (user)
                return text_private(arena, "a process uses the driver.", user_describe(arena, user));
        if (usage->unreadable.n > 0)
                return arena_printf(arena, "%s cannot be read", usage->unreadable.items[0]);

        FOREACH(module, usage->modules)
                if (module->load_blocker && r->attempt.remedy == REMEDY_RELOAD && !rollback_is_to_kept(r))
                        return arena_printf(arena, "the module %s could not be loaded again", module->name);

        if (usage->partitions.n > 0 && !may_lose_partitions)
                return arena_printf(arena, "%s would be lost", usage->partitions.items[0].name);
        return NULL;
}

static bool disturbs_users(const Attempt *attempt) {
        if (operation_installs(attempt->operation.type))
                return remedy_disturbs(attempt->remedy);
        return attempt->operation.type == OPERATION_RELOAD || attempt->operation.type == OPERATION_REBOOT;
}

bool guard_needs_all_facts(const Attempt *attempt) {
        /* An install under the bridge disturbs nobody, but the fleet may have rejected its driver meanwhile. */
        return disturbs_users(attempt) || (attempt->operation.type == OPERATION_UPGRADE && !attempt->id);
}

const char *guard_blocker(Arena *arena, const Facts *f, const Record *r) {
        const char *blocker = driver_blocker(arena, f, r);
        if (blocker || !guard_needs_all_facts(&r->attempt))
                return blocker;

        if (disturbs_users(&r->attempt)) {
                assert(f->usage);

                blocker = usage_blocker(arena, f, r);
                if (blocker)
                        return blocker;

                blocker = ASK_ALL(schedulers, blocker, arena, f, r);
                if (blocker)
                        return blocker;
        }

        return ASK_ALL(coordinators, blocker, arena, f, r);
}
