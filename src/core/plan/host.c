#include <inttypes.h>

#include "core/diagnose/bridge.h"
#include "core/plan/host.h"
#include "core/plan/pods.h"
#include "core/plan/slurm.h"

#define STOP_ONCE "To stop it: lockstepctl repair --stop-users"

static bool any_matches(Strings globs, const char *text) {
        FOREACH(glob, globs)
                if (matches(text, *glob))
                        return true;
        return false;
}

static bool is_given_up(const Planner *p, const char *handle) {
        if (!handle || !p->options.stop_users)
                return false;
        return !p->options.users_listed || strings_contain(p->options.users, handle);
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
                if (unit->active && !unit_is_drivers(unit->name) && may_stop(p, unit))
                        APPEND(p->arena, plan->units, unit->name);
        FOREACH(name, driver_services)
                if (is_active(usage, *name))
                        APPEND(p->arena, plan->units, *name);

        FOREACH(name, plan->units)
                FOREACH(other, usage_find_unit(usage, *name)->dependants)
                        if (!strings_contain(plan->units, *other))
                                plan_block_advising(p, BLOCKER_DEPENDENT_UNIT, *other, advice_for_dependant(p, *other),
                                                    "Stopping %s would also stop %s.", *name, *other);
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

static const char *object_for(Arena *arena, const User *user) {
        const char *owner = user_owner(arena, user);

        if (owner)
                return owner;
        return arena_printf(arena, "PID %" PRIu64, user->pid);
}

/* A pod that the cluster lists is for plan_pods() to judge. */
static void plan_user_in_pod(const Planner *p, const User *user) {
        const Facts *f = p->f;
        const Pod *pod = pod_of_user(&f->cluster, user);

        if (f->in_cluster == ANSWER_YES && !f->cluster.pod_source.known)
                return;
        if (pod && !pod->finished)
                return;

        const char *object = object_for(p->arena, user);
        plan_block(p, BLOCKER_ENDED_POD, object, "%s, in %s, which the cluster does not list as running here.",
                   user_describe(p->arena, user), object);
}

static void block_on_user(const Planner *p, const User *user, const char *handle) {
        const char *what = user_describe(p->arena, user);
        const char *owner = user_owner(p->arena, user);
        const char *object = object_for(p->arena, user);

        if (user->container)
                object = arena_printf(p->arena, "container %.12s", user->container);
        if (owner)
                what = arena_printf(p->arena, "%s, in %s", what, owner);
        if (user->use == USE_MOUNTED_LIBRARY)
                what = arena_printf(p->arena, "%s, which would lose the GPU until it is restarted", what);

        plan_block_advising(p, BLOCKER_PROCESS, object, advice_for(p->arena, user, handle), "%s.", what);
}

static bool may_stop_container(const Planner *p, const User *user, const char *handle) {
        if (!user->container || !handle)
                return false;
        return is_given_up(p, handle) || any_matches(p->f->settings.stop_containers, user->container_name);
}

/* It is the drain hook's to wait for: while the node takes new jobs, they would never all end. Only a bridged host
 * puts the drain off for some of them. */
static void plan_slurm_job(const Planner *p, const User *user) {
        if (!p->plan->bridged || !p->options.before_drain || p->options.evict_jobs)
                return;

        plan_block_advising(p, BLOCKER_RUNNING_JOB, arena_printf(p->arena, "PID %" PRIu64, user->pid),
                            "The node takes new jobs until it has ended.", "%s, in a job of Slurm.",
                            user_describe(p->arena, user));
}

static void plan_user(const Planner *p, const User *user) {
        const char *handle = user_handle(p->arena, user);

        if (user_is_slurms(p->f, user) || ends_with_its_unit(p, user))
                return;
        if (user->slurm && hooks_have(&p->f->hooks, HOOK_DRAIN)) {
                plan_slurm_job(p, user);
                return;
        }

        if (may_stop_container(p, user, handle))
                add_stop(p->arena, &p->plan->containers, (Stop){ handle, user->container_name });
        else if (!user_is_service(user) && is_given_up(p, handle))
                add_stop(p->arena, &p->plan->processes,
                         (Stop){ handle, arena_printf(p->arena, "%s (PID %" PRIu64 ")", user->comm, user->pid) });
        else
                block_on_user(p, user, handle);
}

bool mig_is_managed(const Facts *f) {
        const Node *node = f->cluster.node;

        return node && label_get(node->labels, "nvidia.com/mig.config") &&
               matches(label_get(node->labels, "nvidia.com/gpu.deploy.mig-manager"), "true paused-for-driver-upgrade");
}

bool mig_parted_restores(const Facts *f) {
        if (mig_is_managed(f) || hooks_have(&f->hooks, HOOK_LOADED))
                return false;
        return f->settings.restore_settings && driver_is_kept(f->driver) && f->driver->kept.has_mig_parted;
}

static void plan_partitions(const Planner *p) {
        if (p->options.reboot || hooks_have(&p->f->hooks, HOOK_LOADED))
                return;

        bool mig_comes_back = mig_is_managed(p->f) || mig_parted_restores(p->f);

        FOREACH(partition, p->f->usage->partitions)
                if (partition->kind != PARTITION_MIG || !mig_comes_back)
                        plan_block(p, BLOCKER_GPU_PARTITIONED, partition->name, "A %s would lose %s.",
                                   name_of(&remedy_names, p->plan->remedy), partition->name);
}

static void plan_modules(const Planner *p) {
        const LoadedModule *pinned = usage_unexplained_module(p->f->usage);

        if (pinned)
                plan_block(p, BLOCKER_MODULE_PINNED, pinned->name, "%s has references that no process explains.",
                           pinned->name);

        FOREACH(module, p->f->usage->modules) {
                APPEND(p->arena, p->plan->modules, module->name);
                if (module->load_objection)
                        plan_block_advising(
                                p, BLOCKER_MODULE_NOT_RELOADABLE, module->name,
                                arena_printf(p->arena,
                                             "Install it so that modprobe finds it, or unload it yourself: rmmod %s",
                                             module->name),
                                "The module %s depends on nvidia, and could not be loaded again after a reload: %s.",
                                module->name, module->load_objection);
        }
}

void plan_host(const Planner *p) {
        const Usage *usage = p->f->usage;

        assert(usage);

        plan_units(p);
        plan_slurm(p);
        FOREACH(user, usage->users)
                if (user->pod_uid)
                        plan_user_in_pod(p, user);
                else
                        plan_user(p, user);

        if (usage->unreadable.n > 0) {
                p->plan->uncertain = true;
                plan_block(p, BLOCKER_USERS_UNKNOWN, "host",
                           "Not every user of the driver can be seen: cannot read %s.", usage->unreadable.items[0]);
        }

        if (p->plan->remedy == REMEDY_RELOAD)
                plan_modules(p);
        plan_partitions(p);
}
