#include <inttypes.h>

#include "core/plan.h"
#include "core/pods.h"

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

const char *blocker_explain(Arena *arena, const Blocker *blocker) {
        return text_trim(arena, arena_printf(arena, "%s %s", blocker->message, blocker->advice));
}

static void plan_driver(Arena *arena, const Facts *f, Plan *plan) {
        const DriverFacts *driver = f->driver;

        if (f->settings.error)
                plan_block(arena, plan, "configuration", "configuration", "No repair starts until that is mended.",
                           "%s.", f->settings.error);

        if (plan->remedy == REMEDY_REBOOT)
                plan_block(arena, plan, "reboot-needed", "host", "Drain the host and reboot it yourself.",
                           "This takes a reboot, and gpu-lockstep does not reboot.");
        else if (plan->remedy == REMEDY_MANUAL || f->diagnosis->remedy >= REMEDY_REBOOT)
                plan_block(arena, plan, "driver-not-loadable", "driver", "", "%s",
                           diagnosis_explain(arena, f->diagnosis));
        else if (plan->remedy != REMEDY_REFRESH && driver->disk.signature_passes == ANSWER_UNKNOWN)
                plan_block(arena, plan, "driver-not-loadable", "driver", "Run it as root, or reload by hand.",
                           "Cannot tell whether the kernel will accept the module: %s.",
                           or_else(driver->disk.signature_detail, "there is none"));

        FOREACH(spec, driver->cdi_specs)
                if (!spec->foreign && !driver->has_cdi_generator)
                        plan_block(arena, plan, "cdi-generator-missing", spec->path,
                                   "Install nvidia-container-toolkit-base, or remove the file.",
                                   "%s has to be made anew, and nvidia-ctk is not installed.", spec->path);
}

static void plan_node(Arena *arena, const Node *node, const char *name, Plan *plan) {
        const char *mig = label_get(node->labels, "nvidia.com/mig.config.state");

        if (streq(label_get(node->labels, LABEL_HOLD), "true"))
                plan_block(arena, plan, "hold", name,
                           arena_printf(arena, "Lift it: kubectl label node %s " LABEL_HOLD "-", name),
                           "The node has the label " LABEL_HOLD "=true.");
        if (streq(label_get(node->labels, "nvidia.com/gpu-driver-upgrade.skip"), "true"))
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
                           "Remove the key \"paused\" from the ConfigMap " POLICY_NAMESPACE "/" POLICY_NAME ".",
                           "Repairs are paused in the whole cluster: %s.", or_else(paused, "no reason given"));

        if (remedy_disturbs(plan->remedy)) {
                plan_unread(arena, &c->pod_source, plan);
                if (!unenrolled) {
                        plan_unread(arena, &c->slot_source, plan);
                        plan_unread(arena, &c->budget_source, plan);
                }
        }
        pods_plan(arena, f, options, plan);
}

static bool may_stop(const Facts *f, const char *unit) {
        FOREACH(glob, f->settings.stop_units)
                if (matches(unit, *glob))
                        return true;
        return unit && value_of(&driver_services, unit) >= 0;
}

static bool is_active(const Usage *usage, const char *name) {
        const Unit *unit = usage_find_unit(usage, name);

        return unit && unit->active;
}

static void plan_units(Arena *arena, const Facts *f, Plan *plan) {
        /* Workloads first: they may need NVIDIA's services in order to end cleanly. */
        FOREACH(unit, f->usage->units)
                if (unit->active && may_stop(f, unit->name) && value_of(&driver_services, unit->name) < 0)
                        APPEND(arena, plan->units, unit->name);
        for (size_t i = 0; i < driver_services.n; i++)
                if (is_active(f->usage, driver_services.items[i]))
                        APPEND(arena, plan->units, driver_services.items[i]);

        FOREACH(name, plan->units)
                FOREACH(other, usage_find_unit(f->usage, *name)->dependants)
                        if (!strings_contain(plan->units, *other))
                                plan_block(arena, plan, "dependent-unit", *other,
                                           arena_printf(arena, "Stop it, or allow that with StopUnits=%s.", *other),
                                           "Stopping %s would also stop %s.", *name, *other);

        if (is_active(f->usage, SLURM_UNIT) && !strings_contain(plan->units, SLURM_UNIT))
                plan_block(arena, plan, "slurm", SLURM_UNIT, "Drain the node in Slurm, then stop slurmd.",
                           "slurmd is running, and could start a job during the reload.");
}

static void plan_user(Arena *arena, const Facts *f, const User *user, Plan *plan) {
        const char *what = user_describe(arena, user), *owner = user_owner(arena, user);
        const char *object = owner ? owner : arena_printf(arena, "PID %" PRIu64, user->pid);

        if (user->pod_uid) {
                const Pod *pod = pod_of_user(&f->cluster, user);
                bool unread = f->in_cluster == ANSWER_YES && !f->cluster.pod_source.known;

                if (!unread && (!pod || pod->finished))
                        plan_block(arena, plan, BLOCKER_ENDED_POD, object, "The repair goes on once it exits.",
                                   "%s, in %s, which the cluster does not list as running here.", what, object);
        } else if (!user->container && strings_contain(plan->units, user->unit))
                return;
        else if (!user->container && !user->machine && endswith(user->unit, ".service") &&
                 !startswith(user->unit, "user@"))
                plan_block(arena, plan, "process", object,
                           arena_printf(arena, "Stop it, or have it stopped and started again with StopUnits=%s.",
                                        user->unit),
                           "%s, in %s.", what, owner);
        else
                plan_block(arena, plan, "process", object, "The repair goes on once it exits.", "%s%s%s.", what,
                           owner ? ", in " : "", or_else(owner, ""));
}

static void plan_host(Arena *arena, const Facts *f, Plan *plan) {
        const Usage *usage = f->usage;

        plan_units(arena, f, plan);
        FOREACH(module, usage->modules)
                APPEND(arena, plan->modules, module->name);
        FOREACH(user, usage->users)
                plan_user(arena, f, user, plan);

        if (usage->unreadable.n > 0) {
                plan->uncertain = true;
                plan_block(arena, plan, "users-unknown", "host", "It takes root to see them all.",
                           "Not every user of the driver can be seen: cannot read %s.", usage->unreadable.items[0]);
        }

        const LoadedModule *pinned = usage_unexplained_module(usage);
        if (pinned)
                plan_block(arena, plan, "module-pinned", pinned->name,
                           "A framebuffer console or another driver may hold it. If it stays, reboot.",
                           "%s has references that no process explains.", pinned->name);

        FOREACH(partition, usage->partitions)
                plan_block(arena, plan, "gpu-partitioned", *partition,
                           "Remove it for the repair, and create it again afterwards.", "A reload would lose %s.",
                           *partition);
}

Plan plan_make(Arena *arena, const Facts *f, Remedy remedy, Options options) {
        Plan plan = { .remedy = remedy };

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

        plan_driver(arena, f, &plan);

        if (f->in_cluster == ANSWER_YES)
                plan_cluster(arena, f, options, &plan);
        else if (f->in_cluster == ANSWER_UNKNOWN) {
                plan.uncertain = true;
                plan_block(arena, &plan, "cluster-unreadable", "cluster", "Set Enabled= in [Kubernetes].",
                           "Cannot tell whether this host is a Kubernetes node.");
        }

        if (remedy == REMEDY_RELOAD)
                plan_host(arena, f, &plan);
        return plan;
}
