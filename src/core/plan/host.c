#include <inttypes.h>

#include "core/plan/host.h"
#include "core/plan/pods.h"

#define STOP_ONCE "To stop it: lockstepctl repair --stop-users"

static bool any_matches(Strings globs, const char *text) {
        FOREACH(glob, globs)
                if (matches(text, *glob))
                        return true;
        return false;
}

static bool is_given_up(const Planner *p, const char *handle) {
        return handle && p->options.stop_users &&
               (!p->options.users_listed || strings_contain(p->options.users, handle));
}

static bool may_stop(const Planner *p, const Unit *unit) {
        if (unit->role == ROLE_ACCESS)
                return false;

        FOREACH(user, p->f->usage->users)
                if (streq(user_handle(p->arena, user), unit->name) && is_given_up(p, unit->name))
                        return true;
        return any_matches(p->f->settings.stop_units, unit->name);
}

/* Naming an ordinary service in StopUnits= says that it ends its processes, whatever its KillMode=. */
static bool ends_with_its_unit(const Planner *p, const User *user) {
        if (user->container || !strings_contain(p->plan->units, user->unit))
                return false;
        return usage_find_unit(p->f->usage, user->unit)->role == ROLE_WORK;
}

static const char *advice_for_dependant(const Planner *p, const char *name) {
        const Unit *unit = usage_find_unit(p->f->usage, name);
        UnitRole role = unit ? unit->role : unit_role_by_name(name);

        if (role == ROLE_ACCESS)
                return "It gives access to the host, so it is never stopped. Remove that dependency.";
        return arena_printf(p->arena, "Stop it, or allow that with StopUnits=%s.", name);
}

static bool is_active(const Usage *usage, const char *name) {
        const Unit *unit = usage_find_unit(usage, name);

        return unit && unit->active;
}

static void plan_units(const Planner *p) {
        const Usage *usage = p->f->usage;
        Plan *plan = p->plan;

        /* Workloads first: they may need NVIDIA's services in order to end cleanly. */
        FOREACH(unit, usage->units)
                if (unit->active && value_of(&driver_services, unit->name) < 0 && may_stop(p, unit))
                        APPEND(p->arena, plan->units, unit->name);
        for (size_t i = 0; i < driver_services.n; i++)
                if (is_active(usage, driver_services.items[i]))
                        APPEND(p->arena, plan->units, driver_services.items[i]);

        FOREACH(name, plan->units)
                FOREACH(other, usage_find_unit(usage, *name)->dependants)
                        if (!strings_contain(plan->units, *other))
                                plan_block(p->arena, plan, "dependent-unit", *other, advice_for_dependant(p, *other),
                                           "Stopping %s would also stop %s.", *name, *other);

        if (is_active(usage, SLURM_UNIT) && !strings_contain(plan->units, SLURM_UNIT) &&
            !hooks_have(&p->f->hooks, HOOK_DRAIN))
                plan_block(p->arena, plan, "slurm", SLURM_UNIT,
                           "Install the Slurm hook, as gpu-lockstepd(8) shows; or drain the node in Slurm, then stop "
                           "slurmd.",
                           "slurmd is running, and could start a job during the repair.");
}

static void add_stop(Arena *arena, Stops *stops, Stop stop) {
        FOREACH(other, *stops)
                if (streq(other->id, stop.id))
                        return;
        APPEND(arena, *stops, stop);
}

static const char *advice_for(Arena *arena, const User *user, const char *handle) {
        if (user->removed_when_stopped)
                return "It was started with --rm, so stopping it would delete it. The repair goes on once it exits.";
        if (!handle)
                return "The repair goes on once it exits.";
        if (user->container)
                return arena_printf(arena, STOP_ONCE " (it is started again), or set StopContainers=%s.",
                                    user->container_name);
        if (user->launched)
                return arena_printf(arena,
                                    "%s only launched it. The repair goes on once it exits. To end the job alone: "
                                    "lockstepctl repair --stop-users",
                                    user->unit);
        if (user_is_service(user))
                return arena_printf(arena, STOP_ONCE " (it is started again), or set StopUnits=%s.", user->unit);
        return "The repair goes on once it exits. " STOP_ONCE;
}

static void plan_user(const Planner *p, const User *user) {
        const Facts *f = p->f;
        const char *what = user_describe(p->arena, user), *owner = user_owner(p->arena, user),
                   *handle = user_handle(p->arena, user);
        const char *object = owner ? owner : arena_printf(p->arena, "PID %" PRIu64, user->pid);

        if (user->pod_uid) {
                const Pod *pod = pod_of_user(&f->cluster, user);
                bool unread = f->in_cluster == ANSWER_YES && !f->cluster.pod_source.known;

                if (!unread && (!pod || pod->finished))
                        plan_block(p->arena, p->plan, BLOCKER_ENDED_POD, object, "The repair goes on once it exits.",
                                   "%s, in %s, which the cluster does not list as running here.", what, object);
                return;
        }

        if (ends_with_its_unit(p, user))
                return;
        /* Slurm's jobs are the drain hook's to wait for: while the node takes new ones, they would never all end. */
        if (user->slurm && hooks_have(&f->hooks, HOOK_DRAIN))
                return;

        if (user->container && handle &&
            (is_given_up(p, handle) || any_matches(f->settings.stop_containers, user->container_name)))
                add_stop(p->arena, &p->plan->containers, (Stop){ handle, user->container_name });
        else if (!user_is_service(user) && is_given_up(p, handle))
                add_stop(p->arena, &p->plan->processes,
                         (Stop){ handle, arena_printf(p->arena, "%s (PID %" PRIu64 ")", user->comm, user->pid) });
        else
                plan_block(p->arena, p->plan, "process",
                           user->container ? arena_printf(p->arena, "container %.12s", user->container) : object,
                           advice_for(p->arena, user, handle), "%s%s%s%s.", what, owner ? ", in " : "",
                           or_else(owner, ""),
                           user->use == USE_MOUNTED_LIBRARY ? ", which would lose the GPU until it is restarted" : "");
}

bool mig_is_managed(const Facts *f) {
        const Node *node = f->cluster.node;

        return node && label_get(node->labels, "nvidia.com/mig.config") &&
               matches(label_get(node->labels, "nvidia.com/gpu.deploy.mig-manager"), "true paused-for-driver-upgrade");
}

static void plan_partitions(const Planner *p) {
        if (p->options.reboot || hooks_have(&p->f->hooks, HOOK_LOADED))
                return;

        FOREACH(partition, p->f->usage->partitions)
                if (partition->kind != PARTITION_MIG || !mig_is_managed(p->f))
                        plan_block(
                                p->arena, p->plan, "gpu-partitioned", partition->name,
                                "Add a hook that makes it again in the phase \"loaded\", or remove it for the repair.",
                                "A %s would lose %s.", name_of(&remedy_names, p->plan->remedy), partition->name);
}

static void plan_modules(const Planner *p) {
        const LoadedModule *pinned = usage_unexplained_module(p->f->usage);

        if (pinned)
                plan_block(p->arena, p->plan, BLOCKER_PINNED, pinned->name,
                           "A framebuffer console or another driver may hold it. If it stays: lockstepctl "
                           "repair --reboot, or set Reboot=when-needed.",
                           "%s has references that no process explains.", pinned->name);

        FOREACH(module, p->f->usage->modules) {
                APPEND(p->arena, p->plan->modules, module->name);
                if (module->load_objection)
                        plan_block(p->arena, p->plan, "module-not-reloadable", module->name,
                                   arena_printf(p->arena,
                                                "Install it so that modprobe finds it, or unload it yourself: rmmod %s",
                                                module->name),
                                   "The module %s depends on nvidia, and could not be loaded again after a reload: %s.",
                                   module->name, module->load_objection);
        }
}

void plan_host(Arena *arena, const Facts *f, Options options, Plan *plan) {
        const Planner *p = &(Planner){ arena, f, options, plan };
        const Usage *usage = f->usage;

        plan_units(p);
        FOREACH(user, usage->users)
                plan_user(p, user);

        if (usage->unreadable.n > 0) {
                plan->uncertain = true;
                plan_block(arena, plan, "users-unknown", "host", "It takes root to see them all.",
                           "Not every user of the driver can be seen: cannot read %s.", usage->unreadable.items[0]);
        }

        if (plan->remedy == REMEDY_RELOAD)
                plan_modules(p);
        plan_partitions(p);
}
