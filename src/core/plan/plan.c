#include "core/plan/plan.h"
#include "core/plan/host.h"
#include "core/plan/pods.h"

DEFINE_NAMES(pod_action_names, "keep", "evict", "pause", "wait", "block");

void plan_block(Arena *arena, Plan *plan, const char *code, const char *object, const char *advice, const char *format,
                ...) {
        va_list arguments;

        FOREACH(blocker, plan->blockers)
                if (streq(blocker->code, code) && streq(blocker->object, object))
                        return;

        va_start(arguments, format);
        const char *message = arena_vprintf(arena, format, arguments);
        va_end(arguments);

        APPEND(arena, plan->blockers, { code, object, message, advice });
        plan->blocked = true;
}

const Blocker *plan_blocker(const Plan *plan, const char *codes) {
        FOREACH(blocker, plan->blockers)
                if (matches(blocker->code, codes))
                        return blocker;
        return NULL;
}

const char *blocker_explain(Arena *arena, const Blocker *blocker) {
        return text_trim(arena, arena_printf(arena, "%s %s", blocker->message, blocker->advice));
}

const char *advice_in_failed(Arena *arena, const char *advice) {
        return text_replace(arena, advice, "lockstepctl repair", "lockstepctl retry");
}

void plan_advise_retry(Arena *arena, Plan *plan) {
        FOREACH(blocker, plan->blockers) {
                blocker->message = advice_in_failed(arena, blocker->message);
                blocker->advice = advice_in_failed(arena, blocker->advice);
        }
}

static void plan_reboot(Arena *arena, const Facts *f, Options options, Plan *plan) {
        /* The survey has judged a kernel that is not there yet. */
        const char *objection = plan->upgrade && f->driver->pending.brings_kernel ?
                                        NULL :
                                        next_boot_objection(arena, f->driver, f->diagnosis);

        if (!reboot_is_allowed(&f->settings, options))
                plan_block(arena, plan, BLOCKER_REBOOT, "host",
                           "To allow it once: lockstepctl repair --reboot, or set Reboot=when-needed.",
                           "This takes a reboot, and Reboot=never.");
        else if (options.reboot_spent)
                plan_block(arena, plan, "reboot-spent", "host", "To allow another: lockstepctl retry",
                           "The host has been rebooted for this once already.");
        if (objection)
                plan_block(arena, plan, "driver-not-loadable", "driver", "", "%s", objection);
}

static void plan_driver(Arena *arena, const Facts *f, Options options, Plan *plan) {
        const DriverFacts *driver = f->driver;
        /* An install may bring the module that the running kernel lacks now. */
        bool loads_from_disk = plan->remedy != REMEDY_REFRESH && (driver->disk.path || !plan->upgrade);

        if (f->settings.error)
                plan_block(arena, plan, "configuration", "configuration", "No repair starts until that is fixed.",
                           "%s.", f->settings.error);

        FOREACH(hook, f->hooks.refused)
                plan_block(arena, plan, "hook-refused", *hook,
                           "Make it root's alone (chown root, chmod go-w), or remove it.", "A hook is refused: %s.",
                           *hook);
        if (plan->upgrade && driver->pending.objection)
                plan_block(arena, plan, BLOCKER_UPGRADE, "packages",
                           "It is checked again when the packages or their lists change.", "%s",
                           driver->pending.objection);

        if (plan->remedy == REMEDY_REBOOT)
                plan_reboot(arena, f, options, plan);
        else if (plan->remedy == REMEDY_MANUAL || f->diagnosis->remedy >= REMEDY_REBOOT)
                plan_block(arena, plan, "driver-not-loadable", "driver", "", "%s",
                           diagnosis_explain(arena, f->diagnosis));
        else if (loads_from_disk && driver->disk.signature_passes == ANSWER_UNKNOWN)
                plan_block(arena, plan, "driver-not-loadable", "driver", "Run it as root, or reload by hand.",
                           "Cannot tell whether the kernel will accept the module: %s.",
                           or_else(driver->disk.signature_detail, "there is none"));

        FOREACH(spec, driver->cdi_specs)
                if (!spec->foreign && !driver->has_cdi_generator)
                        plan_block(arena, plan, "cdi-generator-missing", spec->path,
                                   "Install nvidia-container-toolkit-base, or remove the file.",
                                   "%s has to be regenerated, and nvidia-ctk is not installed.", spec->path);
}

static void plan_node(Arena *arena, const Node *node, const char *name, Plan *plan) {
        const char *mig = label_get(node->labels, "nvidia.com/mig.config.state");

        if (node_is_held(node))
                plan_block(arena, plan, "hold", name,
                           arena_printf(arena, "Lift it: kubectl label node %s " LABEL_HOLD "-", name),
                           "The node has the label " LABEL_HOLD "=%s.", label_get(node->labels, LABEL_HOLD));
        if (parse_boolean(label_get(node->labels, "nvidia.com/gpu-driver-upgrade.skip")) > 0)
                plan_block(
                        arena, plan, "operator-skip", name,
                        arena_printf(arena, "Lift it: kubectl label node %s nvidia.com/gpu-driver-upgrade.skip-", name),
                        "The node has the label nvidia.com/gpu-driver-upgrade.skip=true.");
        if (label_get(node->annotations, "weave.works/kured-reboot-in-progress"))
                plan_block(arena, plan, "kured", name, "The repair goes on once kured is done.",
                           "kured is rebooting this node.");
        if (matches(mig, "pending rebooting"))
                plan_block(arena, plan, "mig-manager-busy", name, "The repair goes on once it is done.",
                           "The MIG manager is at work (nvidia.com/mig.config.state=%s).", mig);
}

static void plan_unread(Arena *arena, const Source *source, Plan *plan) {
        if (source->known)
                return;

        plan->uncertain = true;
        plan_block(arena, plan, "cluster-unreadable", "cluster", "The repair goes on once the cluster can be read.",
                   "%s.", or_else(source->error, "The API server has not answered yet"));
}

static void plan_cluster(Arena *arena, const Facts *f, Options options, Plan *plan) {
        const ClusterFacts *c = &f->cluster;

        plan_unread(arena, &c->node_source, plan);
        if (!c->node_source.known)
                return;

        if (c->node)
                plan_node(arena, c->node, c->node_name, plan);
        else
                plan_block(arena, plan, "node-not-registered", c->node_name,
                           "If the Node has another name, set NodeName=.", "The cluster has no Node %s.", c->node_name);

        bool unenrolled = c->policy_source.forbidden || c->slot_source.forbidden || c->budget_source.forbidden ||
                          (c->policy_source.known && !c->policy);
        if (unenrolled)
                plan_block(arena, plan, "not-enrolled", "cluster",
                           "As its administrator, run: lockstepctl manifest | kubectl apply -f -",
                           "The cluster is not enrolled, so this node only reports.");
        else
                plan_unread(arena, &c->policy_source, plan);

        const char *paused = c->policy ? label_get(c->policy->data, "paused") : NULL;
        if (paused)
                plan_block(arena, plan, "fleet-paused", POLICY_NAMESPACE "/" POLICY_NAME,
                           "To go on: lockstepctl fleet resume", "Repairs are paused in the whole cluster: %s.",
                           or_else(paused, "no reason given"));

        if (remedy_disturbs(plan->remedy)) {
                plan_unread(arena, &c->pod_source, plan);
                if (!unenrolled) {
                        plan_unread(arena, &c->slot_source, plan);
                        plan_unread(arena, &c->budget_source, plan);
                }
        }
        pods_plan(arena, f, options, plan);
}

bool plan_disturbs_work(const Facts *f, const Plan *plan) {
        FOREACH(entry, plan->pods)
                if (entry->action != POD_KEEP && entry->pod->kind != POD_DAEMON_SET && entry->turn != TURN_STUCK)
                        return true;
        FOREACH(name, plan->units)
                if (value_of(&driver_services, *name) < 0)
                        return true;
        FOREACH(user, f->usage->users)
                if (!user->pod_uid && value_of(&driver_services, user->unit) < 0)
                        return true;

        /* Without a cluster, nothing tells us what else a reboot would end. */
        return plan->remedy == REMEDY_REBOOT && f->in_cluster != ANSWER_YES;
}

static void plan_window(Arena *arena, const Facts *f, Plan *plan) {
        Calendar calendar = f->settings.calendar;

        /* A blackout is a ban on changes, whoever would notice them. */
        if (f->settings.repair_when_idle && !plan_disturbs_work(f, plan))
                calendar.windows.n = 0;

        usec_t opening = calendar_next_opening(&calendar, f->zone, f->now);
        if (opening > f->now)
                plan_block(arena, plan, BLOCKER_WINDOW, "host",
                           "To begin at once: lockstepctl repair --now. To begin when nobody would be disturbed, set "
                           "RepairWhenIdle=yes.",
                           "The maintenance window is shut until %s.", calendar_format(arena, f->zone, opening));
}

Plan plan_make(Arena *arena, const Facts *f, Remedy remedy, Options options) {
        Plan plan = { .remedy = remedy, .upgrade = options.upgrade };

        if (f->diagnosis->verdict == VERDICT_UNKNOWN) {
                plan.uncertain = true;
                plan_block(arena, &plan, "driver-unknown", "driver", "", "%s", diagnosis_explain(arena, f->diagnosis));
        }

        if (remedy == REMEDY_NONE) {
                if (f->in_cluster == ANSWER_YES)
                        plan_unread(arena, &f->cluster.pod_source, &plan);
                pods_plan(arena, f, options, &plan);
                return plan;
        }

        plan_driver(arena, f, options, &plan);

        if (f->in_cluster == ANSWER_YES)
                plan_cluster(arena, f, options, &plan);
        else if (f->in_cluster == ANSWER_UNKNOWN) {
                plan.uncertain = true;
                plan_block(arena, &plan, "cluster-unreadable", "cluster", "Set Enabled= in [Kubernetes].",
                           "Cannot tell whether this host is a Kubernetes node.");
        }

        if (remedy_disturbs(remedy))
                plan_host(arena, f, options, &plan);
        if (remedy_disturbs(remedy) && !options.now)
                plan_window(arena, f, &plan);
        return plan;
}
