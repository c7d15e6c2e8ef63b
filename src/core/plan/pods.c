#include "core/plan/pods.h"
#include "core/plan/budgets.h"
#include "core/plan/operands.h"
#include "core/plan/protections.h"

/* The kubelet kills a pod when its grace period ends, and takes a moment to say so. */
#define GRACE_SLACK (5 * USEC_PER_SEC)

const Pod *pod_of_user(const ClusterFacts *cluster, const User *user) {
        FOREACH(pod, cluster->pods)
                if (streq(pod->cgroup_uid, user->pod_uid))
                        return pod;
        return NULL;
}

bool pod_is_agent(Returning returning, const Pod *pod) {
        if (pod->kind == POD_DAEMON_SET)
                return true;
        if (!pod->tolerates_cordon || strings_contain(returning.pods, pod->uid))
                return false;
        return strings_contain(returning.controllers, pod->controller_uid);
}

bool user_is_agent(const Facts *f, Returning returning, const User *user) {
        if (!user->pod_uid)
                return false;

        const Pod *pod = pod_of_user(&f->cluster, user);
        return pod && pod_is_agent(returning, pod);
}

usec_t pod_overdue_at(const Pod *pod) {
        assert(pod->terminating);

        return pod->grace_ends > 0 ? pod->grace_ends + GRACE_SLACK : USEC_INFINITY;
}

bool pod_needs_dry_run(const PodPlan *entry) {
        if (entry->action != POD_EVICT || entry->pod->terminating)
                return false;
        return entry->turn != TURN_STUCK;
}

const char *pod_object(Arena *arena, const Pod *pod) {
        return arena_printf(arena, "%s/%s", pod->namespace, pod->name);
}

static const char *evidence_against(const Planner *p, const Pod *pod) {
        FOREACH(user, p->f->usage->users)
                if (user->pod_uid && streq(user->pod_uid, pod->cgroup_uid))
                        return user_describe(p->arena, user);
        return NULL;
}

static void decide(PodPlan *entry, PodAction action, const char *reason) {
        entry->action = action;
        entry->reason = reason;
}

/* For a pod that asks for a GPU and has no process on the driver. */
static bool cannot_start(const Planner *p, const Pod *pod) {
        /* Beside the container that fails, another may be at work, and a reboot would end that one too. */
        if (pod->failing)
                return !pod->working || p->plan->remedy != REMEDY_REBOOT;

        /* A pod is Pending while its init containers run, and on a working driver it is merely on its way. */
        return pod->pending && !pod->has_begun && p->f->diagnosis->verdict != VERDICT_OK;
}

static bool returns_after_reboot(const Planner *p, const Pod *pod, bool uses_driver) {
        if (pod_is_agent(p->options.returning, pod))
                return !uses_driver || !pod_is_marked(pod, p->f->now);
        return pod->kind == POD_STATIC && !uses_driver;
}

static bool foreign_spec_is_stale(const DriverFacts *driver) {
        FOREACH(spec, driver->cdi_specs)
                if (spec->foreign)
                        return true;
        return false;
}

static void plan_agent(const Planner *p, PodPlan *entry, const char *evidence) {
        const Pod *pod = entry->pod;
        const char *label = operand_label(pod);

        if (streq(label, OPERAND_TOOLKIT) && !evidence && !pod->failing && !foreign_spec_is_stale(p->f->driver))
                decide(entry, POD_KEEP, "does not use the driver, and stopping it would restart the container runtime");
        else if (label)
                decide(entry, POD_PAUSE,
                       arena_printf(p->arena, "a GPU Operator operand, stopped by the label %s", label));
        else if (evidence) {
                decide(entry, POD_EVICT, evidence);
                entry->names_process = true;
                entry->turn = TURN_AGENT;
                pod_protect(p, entry);
        } else if (pod->kind == POD_DAEMON_SET)
                /* Going by its spec would evict each replacement in turn, for ever. */
                decide(entry, POD_KEEP, "a DaemonSet's pod with no process on the driver");
        else
                decide(entry, POD_KEEP, "has replaced an evicted pod, and has no process on the driver");
}

/* No eviction would hurry it, so a drain could only wait for it in vain. */
static void plan_overdue(const Planner *p, PodPlan *entry, const char *evidence) {
        const Pod *pod = entry->pod;
        bool reboot_would_end_it = p->plan->remedy == REMEDY_REBOOT && pod->working;

        if (!evidence && !reboot_would_end_it) {
                decide(entry, POD_KEEP, "is terminating past its grace period, and has no process on the driver");
                return;
        }

        pod_hold_up(p, entry, POD_WAIT, BLOCKER_TERMINATING_POD,
                    arena_printf(p->arena, "still runs although its grace period ended at %s",
                                 timestamp_format(p->arena, pod->grace_ends)),
                    NULL);
}

static void plan_workload(const Planner *p, PodPlan *entry, const char *evidence) {
        const Pod *pod = entry->pod;

        decide(entry, POD_EVICT, or_else(pod->gpu_request, or_else(evidence, "a reboot drains the node")));
        entry->names_process = evidence && !pod->gpu_request;

        if (pod->terminating && p->f->now >= pod_overdue_at(pod)) {
                plan_overdue(p, entry, evidence);
                return;
        }

        if (!evidence && pod->gpu_request && cannot_start(p, pod))
                entry->turn = TURN_STUCK;

        pod_protect(p, entry);

        if (entry->turn == TURN_REST && pod->kind == POD_CONTROLLED && pod->tolerates_cordon)
                entry->turn = TURN_RETURNING;
}

static void plan_pod(const Planner *p, PodPlan *entry) {
        const Pod *pod = entry->pod;
        const char *evidence = evidence_against(p, pod);
        bool reboot = p->plan->remedy == REMEDY_REBOOT;

        if (!remedy_disturbs(p->plan->remedy))
                decide(entry, POD_KEEP, "nothing has to be stopped");
        else if (pod->finished)
                decide(entry, POD_KEEP, "has finished");
        else if (reboot && returns_after_reboot(p, pod, evidence))
                decide(entry, POD_KEEP, "comes back with the node");
        else if (pod_is_agent(p->options.returning, pod))
                plan_agent(p, entry, evidence);
        else if (evidence || pod->gpu_request || reboot)
                plan_workload(p, entry, evidence);
        else
                decide(entry, POD_KEEP, "does not use the driver");
}

static void plan_refusal(const Planner *p, PodPlan *entry) {
        const Outcome *dry_run = facts_outcome(p->f, ACTION_TRY_EVICTION, entry->pod->uid);

        if (!pod_needs_dry_run(entry) || !dry_run || dry_run->last_status != STATUS_REFUSED)
                return;

        pod_hold_up(p, entry, POD_BLOCK, BLOCKER_EVICTION_REFUSED,
                    arena_printf(p->arena, "may not be evicted: %s", dry_run->detail), NULL);
        entry->held_by_dry_run = true;
}

void plan_pods(const Planner *p) {
        FOREACH(pod, p->f->cluster.pods) {
                PodPlan entry = { .namespace = pod->namespace, .name = pod->name, .turn = TURN_REST, .pod = pod };

                plan_pod(p, &entry);
                APPEND(p->arena, p->plan->pods, entry);
        }

        if (p->options.disable_eviction)
                return;

        plan_budgets(p);
        FOREACH(entry, p->plan->pods)
                plan_refusal(p, entry);
}
