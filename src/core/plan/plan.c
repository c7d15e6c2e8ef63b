#include "core/plan/plan.h"
#include "core/diagnose/revision.h"
#include "core/plan/pods.h"

#define REBOOT_IS_FORBIDDEN "This takes a reboot, and Reboot=never."

DEFINE_NAMES(pod_action_names, "keep", "evict", "pause", "wait", "block");

static Blocker *add_blocker(const Planner *p, BlockerType type, const char *object, const char *message,
                            Advice advice) {
        Blocker blocker = blocker_make(type, object, message);

        blocker.advice = advice;
        p->plan->blocked = true;
        return blockers_add(p->arena, &p->plan->blockers, blocker);
}

Blocker *plan_block(const Planner *p, BlockerType type, const char *object, const char *format, ...) {
        va_list arguments;

        va_start(arguments, format);
        const char *message = arena_vprintf(p->arena, format, arguments);
        va_end(arguments);

        return add_blocker(p, type, object, message, blocker_type_traits(type)->advice);
}

Blocker *plan_block_advising(const Planner *p, BlockerType type, const char *object, Advice advice, const char *format,
                             ...) {
        va_list arguments;

        va_start(arguments, format);
        const char *message = arena_vprintf(p->arena, format, arguments);
        va_end(arguments);

        return add_blocker(p, type, object, message, advice);
}

void plan_note_end(const Planner *p, usec_t ends) {
        p->plan->blockers.items[p->plan->blockers.n - 1].ends = ends;
}

usec_t plan_jobs_end(const Plan *plan, usec_t now) {
        usec_t last = now;

        FOREACH(blocker, plan->blockers)
                if (blocker_traits(blocker)->is_job)
                        last = MAX(last, blocker->ends > 0 ? blocker->ends : USEC_INFINITY);
        return last;
}

const Blocker *plan_find_blocker(const Plan *plan, BlockerType type) {
        FOREACH(blocker, plan->blockers)
                if (blocker->type == type)
                        return blocker;
        return NULL;
}

Blocker blocker_of_manual_remedy(void) {
        Blocker blocker = blocker_make(BLOCKER_DRIVER_NOT_LOADABLE, "driver",
                                       "Neither a reload nor a reboot would fix the driver.");

        blocker.advice = ADVICE("For the cause, and what to do about it: `lockstepctl check`.");
        return blocker;
}

Blocker blocker_of_forbidden_reboot(void) {
        return blocker_make(BLOCKER_REBOOT_NEEDED, "host", REBOOT_IS_FORBIDDEN);
}

static void plan_reboot(const Planner *p) {
        const Facts *f = p->f;

        if (!reboot_is_allowed(&f->settings, p->options))
                plan_block(p, BLOCKER_REBOOT_NEEDED, "host", REBOOT_IS_FORBIDDEN);
        else if (p->options.reboot_spent)
                plan_block(p, BLOCKER_REBOOT_SPENT, "host", "The host has been rebooted for this once already.");

        /* What is on disk now is about to be replaced. */
        if (p->plan->rollback)
                return;

        /* The survey has judged a kernel that is not there yet. */
        if (p->plan->upgrade && f->driver->pending.brings_kernel)
                return;

        const char *blocker = next_boot_blocker(p->arena, f->driver, f->diagnosis);
        if (blocker)
                plan_block(p, BLOCKER_DRIVER_NOT_LOADABLE, "driver", "%s", blocker);
}

static bool loads_from_disk(const Planner *p) {
        if (p->plan->remedy == REMEDY_REFRESH || p->plan->remedy == REMEDY_BUILD)
                return false;

        /* An install may bring the module that the running kernel lacks now. */
        return p->f->driver->disk.path || !p->plan->upgrade;
}

static void plan_load(const Planner *p) {
        const Facts *f = p->f;
        bool is_replaced = p->options.module_is_outdated || p->options.under_bridge;
        bool needs_more = f->diagnosis->remedy >= REMEDY_REBOOT && !is_replaced;

        if (p->plan->remedy == REMEDY_MANUAL || needs_more) {
                Advice advice = diagnosis_explain(p->arena, f->diagnosis);
                const char *message = TAKE(advice.text, NULL);

                plan_block_advising(p, BLOCKER_DRIVER_NOT_LOADABLE, "driver", advice, "%s", message);
        } else if (loads_from_disk(p) && f->driver->disk.signature_passes == ANSWER_UNKNOWN)
                plan_block_advising(p, BLOCKER_DRIVER_NOT_LOADABLE, "driver",
                                    ADVICE("Run it as root, or reload by hand."),
                                    "Cannot tell whether the kernel will accept the module: %s.",
                                    or_else(f->driver->disk.signature_detail, "there is none"));
}

static void plan_configuration(const Planner *p) {
        if (p->f->settings.error && !p->options.despite_mistake) {
                Blocker *blocker = plan_block(p, BLOCKER_CONFIGURATION, "configuration", "%s.", p->f->settings.error);

                if (p->plan->rollback)
                        blocker->advice =
                                ADVICE("The rollback waits until that is fixed.", "To go back at once", "--now");
        }

        FOREACH(hook, p->f->hooks.refused)
                plan_block_advising(p, BLOCKER_HOOK_REFUSED, hook->path, ADVICE(hook->advice), "A hook is refused: %s.",
                                    hook->cause);
}

Blockers blockers_of_configuration(Arena *arena, const Facts *f) {
        Plan plan = {};

        plan_configuration(&(Planner){ .arena = arena, .f = f, .plan = &plan });
        return plan.blockers;
}

static void plan_rollback(const Planner *p) {
        const char *version = p->options.rollback_to;
        const Saved *saved = driver_find_saved(p->f->driver, version);

        if (!p->plan->upgrade) {
                const char *blocker = kept_driver_blocker(p->arena, p->f, version);

                if (blocker)
                        plan_block(p, BLOCKER_ROLLBACK_NOT_READY, "driver", "The kept driver %s cannot be loaded: %s.",
                                   version, blocker);
        } else if (!saved)
                plan_block(p, BLOCKER_ROLLBACK_NOT_READY, "packages", "The packages of driver %s are no longer saved.",
                           version);
        else if (saved->blocker)
                plan_block(p, BLOCKER_ROLLBACK_NOT_READY, "packages", "The saved driver %s would not work: %s.",
                           version, saved->blocker);
}

static void plan_specs_without_generator(const Planner *p) {
        const DriverFacts *driver = p->f->driver;
        Strings paths = {};

        FOREACH(spec, driver->cdi_specs)
                if (!spec->foreign)
                        APPEND(p->arena, paths, spec->path);

        /* It is stale only after the install, and by then the host is drained. */
        if (driver->cdi_spec && p->plan->upgrade && !streq(driver->pending.version, driver_library_version(driver)))
                APPEND(p->arena, paths, driver->cdi_spec);

        FOREACH(path, paths)
                plan_block(p, BLOCKER_CDI_GENERATOR_MISSING, *path,
                           "%s has to be regenerated, and nvidia-ctk is not installed.", *path);
}

static void plan_driver(const Planner *p) {
        const DriverFacts *driver = p->f->driver;

        if (p->plan->rollback)
                plan_rollback(p);
        else if (p->plan->upgrade && driver->pending.blocker) {
                Blocker *blocker = plan_block(p, BLOCKER_UPGRADE_NOT_READY, "packages", "%s", driver->pending.blocker);

                blocker->needs_person = driver->pending.needs_person;
        }

        if (p->plan->remedy == REMEDY_REBOOT)
                plan_reboot(p);
        else if (!p->plan->rollback)
                plan_load(p);

        /* A rollback leads to the driver that the specs were made for. */
        if (!driver->has_cdi_generator && !p->plan->rollback)
                plan_specs_without_generator(p);
}

static void plan_domain(const Planner *p) {
        const Facts *f = p->f;

        if (!p->options.splits_domain || (!remedy_disturbs(p->plan->remedy) && !p->plan->upgrade))
                return;

        if (cluster_peers_are_unknown(&f->cluster))
                plan_source(p, &f->cluster.peer_source);
        else
                plan_block(p, BLOCKER_NVLINK_DOMAIN, "host",
                           "Driver %s would cut this host off from the others of its NVLink domain, none of which is "
                           "known to run it.",
                           p->options.splits_domain);
}

const char *kept_driver_blocker(Arena *arena, const Facts *f, const char *version) {
        if (f->settings.bridge == ANSWER_NO)
                return "Bridge=no rules out the kept driver";
        if (!driver_can_reload(f->driver))
                return "this host can change its module only by a reboot";

        FOREACH(spare, f->driver->kept.spares)
                if (streq(spare->version, version))
                        return spare->blocker;
        return arena_printf(arena, "nothing of driver %s is kept", version);
}

bool plan_moves_work(const Facts *f, const Plan *plan) {
        FOREACH(entry, plan->pods)
                if (entry->action != POD_KEEP && entry->pod->kind != POD_DAEMON_SET && entry->turn != TURN_STUCK)
                        return true;
        FOREACH(name, plan->units)
                if (!unit_is_drivers(*name))
                        return true;
        FOREACH(user, f->usage->users)
                if (!user->pod_uid && !unit_is_drivers(user->unit) && !user_is_slurmd(user))
                        return true;

        return plan->jobs.n > 0 || plan_find_blocker(plan, BLOCKER_SLURM_JOB);
}

bool plan_disturbs_work(const Facts *f, const Plan *plan) {
        if (plan_moves_work(f, plan))
                return true;

        /* Without a cluster, nothing tells us what else a reboot would end. */
        return plan->remedy == REMEDY_REBOOT && f->in_cluster != ANSWER_YES;
}

Calendar plan_calendar(const Settings *settings, Options options) {
        if (options.now)
                return (Calendar){};
        if (options.expedited)
                return (Calendar){ .blackouts = settings->calendar.blackouts };
        return settings->calendar;
}

static void plan_window(const Planner *p) {
        const Facts *f = p->f;
        Calendar calendar = plan_calendar(&f->settings, p->options);

        /* A blackout is a ban on changes, whoever would notice them. */
        bool changes_driver = remedy_disturbs(p->plan->remedy) || p->options.under_bridge;
        if (!changes_driver || (f->settings.repair_when_idle && !plan_disturbs_work(f, p->plan)))
                calendar.windows.n = 0;

        usec_t opening = calendar_next_opening(&calendar, f->zone, f->now);
        if (opening <= f->now)
                return;

        const char *until = calendar_format(p->arena, f->zone, opening);
        if (calendar_in_blackout(&calendar, f->zone, f->now)) {
                plan_block(p, BLOCKER_BLACKOUT, "blackout",
                           "Blackout= forbids changes today. The repair can begin on %s.", until);
                return;
        }

        Advice advice = blocker_type_traits(BLOCKER_WINDOW)->advice;
        if (!f->settings.repair_when_idle)
                advice = advice_after(p->arena, "RepairWhenIdle=yes begins earlier if nobody would be disturbed.",
                                      advice);
        plan_block_advising(p, BLOCKER_WINDOW, "host", advice, "The maintenance window is shut until %s.", until);
}

Plan plan_make(Arena *arena, const Facts *f, Remedy remedy, Options options) {
        Plan plan = { .remedy = remedy, .upgrade = options.upgrade, .rollback = options.rollback_to };
        const Planner *p = &(Planner){ arena, f, options, &plan };

        assert(f->diagnosis);

        plan.bridged = f->diagnosis->bridged;

        if (f->diagnosis->verdict == VERDICT_UNKNOWN) {
                plan.uncertain = true;
                plan_block(p, BLOCKER_DRIVER_UNKNOWN, "driver", "%s", diagnosis_explain(arena, f->diagnosis).text);
        }

        if (remedy == REMEDY_NONE) {
                if (f->in_cluster == ANSWER_YES)
                        plan_source(p, &f->cluster.pod_source);
                plan_pods(p);
                return plan;
        }

        plan_configuration(p);
        plan_driver(p);
        plan_domain(p);

        if (f->in_cluster == ANSWER_YES)
                plan_cluster(p);
        else if (f->in_cluster == ANSWER_UNKNOWN) {
                plan.uncertain = true;
                plan_block_advising(p, BLOCKER_CLUSTER_UNREADABLE, "cluster", ADVICE("Set Enabled= in [Kubernetes]."),
                                    "Cannot tell whether this host is a Kubernetes node.");
        }

        if (f->in_slurm && (remedy_disturbs(remedy) || options.candidate))
                plan_slurm_fleet(p);
        if (remedy_disturbs(remedy))
                plan_host(p);
        if (remedy_disturbs(remedy) || plan.upgrade)
                plan_window(p);
        return plan;
}
