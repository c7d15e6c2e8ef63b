#include <inttypes.h>

#include "core/plan/operands.h"
#include "core/plan/pods.h"

const Pod *pod_of_user(const ClusterFacts *cluster, const User *user) {
        FOREACH(pod, cluster->pods)
                if (streq(pod->cgroup_uid, user->pod_uid))
                        return pod;
        return NULL;
}

bool user_is_agent(const Facts *f, const User *user) {
        if (!user->pod_uid)
                return false;

        const Pod *pod = pod_of_user(&f->cluster, user);
        return pod && pod->kind == POD_DAEMON_SET;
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

/* With no advice, that of the type is given. */
static void hold_up(const Planner *p, PodPlan *entry, PodAction action, BlockerType type, const char *why,
                    const char *advice) {
        const char *object = pod_object(p->arena, entry->pod);

        /* Only the repair can heal a pod that cannot start, so it must not stand in the way. */
        if (entry->turn == TURN_STUCK) {
                decide(entry, POD_KEEP,
                       arena_printf(p->arena, "cannot start, and is left to restart on the new driver: it %s", why));
                return;
        }

        plan_block_advising(p, type, object, advice, "Pod %s has to go (%s), but it %s.", object, entry->reason, why);
        decide(entry, action, arena_printf(p->arena, "%s, but it %s", entry->reason, why));
}

static bool lacks_controller(const Planner *p, const Pod *pod) {
        return pod->kind == POD_BARE && !p->options.evict_bare_pods && !p->f->settings.evict_bare_pods;
}

static bool would_lose_data(const Planner *p, const Pod *pod) {
        return pod->empty_dir && !p->options.delete_empty_dir_data && !p->f->settings.delete_empty_dir_data;
}

/* What asks us not to evict the pod now, or NULL. */
static const char *mark_of(const Planner *p, const Pod *pod) {
        Selector selector = p->f->settings.wait_for_pods;

        if (selector.n > 0 && selector_matches(selector, pod->labels))
                return "WaitForPods=";
        if (!pod_is_marked(pod, p->f->now))
                return NULL;
        if (pod->mark_ends == 0)
                return pod->mark;
        return arena_printf(p->arena, "%s until %s", pod->mark, timestamp_format(p->arena, pod->mark_ends));
}

static void protect(const Planner *p, PodPlan *entry) {
        const Pod *pod = entry->pod;
        const char *mark = mark_of(p, pod);
        bool waits_for_jobs = !p->options.evict_jobs;

        /* A reload leaves a pod that cannot start where it is. A reboot may end it for good, as an eviction would. */
        if (entry->turn == TURN_STUCK && p->plan->remedy == REMEDY_REBOOT &&
            (lacks_controller(p, pod) || would_lose_data(p, pod))) {
                entry->turn = TURN_REST;
                waits_for_jobs = false;
        }

        if (pod->kind == POD_STATIC)
                hold_up(p, entry, POD_BLOCK, BLOCKER_STATIC_POD, "is a static pod, which cannot be evicted", NULL);
        else if (pod->terminating)
                return;
        else if (waits_for_jobs && mark)
                hold_up(p, entry, POD_WAIT, BLOCKER_MARKED_POD, arena_printf(p->arena, "is marked by %s", mark), NULL);
        else if (waits_for_jobs && pod->runs_to_completion)
                hold_up(p, entry, POD_WAIT, BLOCKER_RUNNING_JOB, "runs to completion", NULL);
        else if (lacks_controller(p, pod))
                hold_up(p, entry, POD_BLOCK, BLOCKER_BARE_POD, "has no controller to bring it back", NULL);
        else if (would_lose_data(p, pod))
                hold_up(p, entry, POD_BLOCK, BLOCKER_EMPTYDIR_DATA,
                        arena_printf(p->arena, "would lose the data in its emptyDir %s", pod->empty_dir), NULL);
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
        if (pod->kind == POD_DAEMON_SET)
                return !uses_driver || !pod_is_marked(pod, p->f->now);
        return pod->kind == POD_STATIC && !uses_driver;
}

static bool foreign_spec_is_stale(const DriverFacts *driver) {
        FOREACH(spec, driver->cdi_specs)
                if (spec->foreign)
                        return true;
        return false;
}

static void plan_daemon(const Planner *p, PodPlan *entry, const char *evidence) {
        const Pod *pod = entry->pod;
        const char *label = operand_label(pod);

        if (streq(label, OPERAND_TOOLKIT) && !evidence && !pod->failing && !foreign_spec_is_stale(p->f->driver))
                decide(entry, POD_KEEP, "does not use the driver, and stopping it would restart the container runtime");
        else if (label)
                decide(entry, POD_PAUSE,
                       arena_printf(p->arena, "a GPU Operator operand, stopped by the label %s", label));
        else if (evidence) {
                decide(entry, POD_EVICT, evidence);
                entry->turn = TURN_LAST;
                protect(p, entry);
        } else
                /* Going by its spec would evict each replacement in turn, for ever. */
                decide(entry, POD_KEEP, "a DaemonSet's pod with no process on the driver");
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
        else if (pod->kind == POD_DAEMON_SET)
                plan_daemon(p, entry, evidence);
        else if (!evidence && !pod->gpu_request && !reboot)
                decide(entry, POD_KEEP, "does not use the driver");
        else {
                decide(entry, POD_EVICT, or_else(pod->gpu_request, or_else(evidence, "a reboot drains the node")));
                if (!evidence && pod->gpu_request && cannot_start(p, pod))
                        entry->turn = TURN_STUCK;
                protect(p, entry);
        }
}

/* The API server asks no budget about a pod that has not started or is ending. */
static bool budget_governs(const Budget *budget, const PodPlan *entry) {
        const Pod *pod = entry->pod;

        if (entry->action != POD_EVICT || pod->pending || pod->terminating)
                return false;
        if (!budget->has_selector || !streq(budget->namespace, pod->namespace))
                return false;
        return selector_matches(budget->selector, pod->labels);
}

static bool budget_is_charged(const Budget *budget, const PodPlan *entry) {
        if (!budget_governs(budget, entry))
                return false;
        if (entry->pod->ready)
                return true;

        bool is_met = budget->desired > 0 && budget->healthy >= budget->desired;
        return !budget->always_allows_unready && !is_met;
}

static void plan_overlap(const Planner *p, PodPlan *entry) {
        Strings names = {};

        FOREACH(budget, p->f->cluster.budgets)
                if (budget_governs(budget, entry))
                        APPEND(p->arena, names, budget->name);

        if (names.n > 1)
                hold_up(p, entry, POD_BLOCK, BLOCKER_DISRUPTION_BUDGET,
                        arena_printf(p->arena,
                                     "is under more than one disruption budget (%s), which never allows an eviction",
                                     strings_join(p->arena, names, ", ")),
                        "Leave it under one budget, or bypass them once: lockstepctl repair --disable-eviction");
        else if (names.n == 1 && entry->turn == TURN_REST)
                entry->turn = TURN_BUDGETED;
}

/* Counted here, since a dry run uses nothing up: two pods under a budget of one would both pass it. */
static void plan_budget(const Planner *p, const Budget *budget) {
        int64_t allowed = budget->current ? budget->allowed : 0;
        int64_t needed = 0;

        FOREACH(entry, p->plan->pods)
                if (budget_is_charged(budget, entry) && entry->turn != TURN_STUCK)
                        needed++;

        bool never = budget->current && needed > budget->expected - budget->desired;

        FOREACH(entry, p->plan->pods) {
                if (!budget_is_charged(budget, entry))
                        continue;
                if (needed <= allowed && entry->turn != TURN_STUCK)
                        continue;

                const char *why = arena_printf(p->arena,
                                               "is under the disruption budget %s, which %s %" PRId64 " of its %" PRId64
                                               " pods to go",
                                               budget->name, never ? "can never allow" : "does not now allow",
                                               MAX(needed, 1), budget->expected);
                hold_up(p, entry, never ? POD_BLOCK : POD_WAIT, BLOCKER_DISRUPTION_BUDGET, why, NULL);
        }
}

void plan_pods(const Planner *p) {
        FOREACH(pod, p->f->cluster.pods) {
                PodPlan entry = { .namespace = pod->namespace, .name = pod->name, .turn = TURN_REST, .pod = pod };

                plan_pod(p, &entry);
                APPEND(p->arena, p->plan->pods, entry);
        }

        if (p->options.disable_eviction)
                return;
        FOREACH(entry, p->plan->pods)
                plan_overlap(p, entry);

        if (p->options.budgets_spent)
                return;
        FOREACH(budget, p->f->cluster.budgets)
                plan_budget(p, budget);
}
