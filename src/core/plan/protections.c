#include "core/plan/protections.h"
#include "core/plan/pods.h"

void pod_hold_up(const Planner *p, PodPlan *entry, PodAction action, BlockerType type, const char *why,
                 const char *advice) {
        const char *object = pod_object(p->arena, entry->pod);

        /* Only the repair can heal a pod that cannot start, so it must not stand in the way. */
        if (entry->turn == TURN_STUCK) {
                entry->action = POD_KEEP;
                entry->reason =
                        arena_printf(p->arena, "cannot start, and is left to restart on the new driver: it %s", why);
                return;
        }

        const char *reason = entry->names_process ? "a process of it uses the driver" : entry->reason;

        plan_block_advising(p, type, object, advice, "Pod %s has to go (%s), but it %s.", object, reason, why);
        entry->action = action;
        entry->reason = arena_printf(p->arena, "%s, but it %s", entry->reason, why);
}

static bool is_selected(Selector selector, const Pod *pod) {
        return selector.n > 0 && selector_matches(selector, pod->labels);
}

static bool is_given_up(const Planner *p, const Pod *pod) {
        return is_selected(p->f->settings.evict_pods, pod);
}

static bool lacks_controller(const Planner *p, const Pod *pod) {
        if (p->options.evict_bare_pods || p->f->settings.evict_bare_pods)
                return false;
        if (pod->safe_to_evict || is_given_up(p, pod))
                return false;
        return pod->kind == POD_BARE;
}

static bool would_lose_data(const Planner *p, const Pod *pod) {
        if (p->options.delete_empty_dir_data || p->f->settings.delete_empty_dir_data)
                return false;

        /* It is made to be recreated: each update of a DaemonSet does that. */
        if (pod_is_agent(p->options.returning, pod))
                return false;
        return pod->empty_dir;
}

/* What asks us not to evict the pod now, or NULL. */
static const char *mark_of(const Planner *p, const Pod *pod) {
        if (is_selected(p->f->settings.wait_for_pods, pod))
                return "WaitForPods=";
        if (!pod_is_marked(pod, p->f->now))
                return NULL;
        if (pod->mark_ends == 0)
                return pod->mark;
        return arena_printf(p->arena, "%s until %s", pod->mark, timestamp_format(p->arena, pod->mark_ends));
}

/* Until a dry run has said otherwise, which it does before anything is evicted. */
static bool is_migrated(const Planner *p, const Pod *pod) {
        const Outcome *dry_run = facts_outcome(p->f, ACTION_TRY_EVICTION, pod->uid);

        if (!pod->kubevirt || p->options.disable_eviction)
                return false;
        return !dry_run || dry_run->last_status != STATUS_DONE;
}

static void protect_work(const Planner *p, PodPlan *entry) {
        const Pod *pod = entry->pod;

        if (is_given_up(p, pod))
                return;

        if (pod->runs_to_completion) {
                pod_hold_up(p, entry, POD_WAIT, BLOCKER_RUNNING_JOB, "runs to completion", NULL);
                return;
        }

        if (!pod->endless || pod->safe_to_evict)
                return;

        const char *why = arena_printf(p->arena, "is not restarted in place, and its %s is not known to finish",
                                       pod->controller_kind);

        /* WaitForJobs= gives the wait an end. */
        if (p->f->settings.wait_for_jobs < USEC_INFINITY)
                pod_hold_up(p, entry, POD_WAIT, BLOCKER_RUNNING_JOB, why, NULL);
        else
                pod_hold_up(p, entry, POD_BLOCK, BLOCKER_ENDLESS_POD, why, NULL);
}

static void protect_existence(const Planner *p, PodPlan *entry) {
        const Pod *pod = entry->pod;

        if (lacks_controller(p, pod))
                pod_hold_up(p, entry, POD_BLOCK, BLOCKER_BARE_POD, "has no controller to bring it back", NULL);
        else if (would_lose_data(p, pod))
                pod_hold_up(p, entry, POD_BLOCK, BLOCKER_EMPTYDIR_DATA,
                            arena_printf(p->arena, "would lose the data in its emptyDir %s", pod->empty_dir), NULL);
}

/* A reload leaves a pod that cannot start where it is. A reboot may end it for good, as an eviction would. */
static bool reboot_would_lose(const Planner *p, const Pod *pod) {
        if (p->plan->remedy != REMEDY_REBOOT)
                return false;
        return lacks_controller(p, pod) || would_lose_data(p, pod);
}

void pod_protect(const Planner *p, PodPlan *entry) {
        const Pod *pod = entry->pod;
        const char *mark = mark_of(p, pod);
        bool waits_for_jobs = !p->options.evict_jobs;

        assert(entry->action == POD_EVICT);

        if (entry->turn == TURN_STUCK && reboot_would_lose(p, pod)) {
                entry->turn = TURN_REST;
                waits_for_jobs = false;
        }

        if (pod->kind == POD_STATIC) {
                pod_hold_up(p, entry, POD_BLOCK, BLOCKER_STATIC_POD, "is a static pod, which cannot be evicted", NULL);
                return;
        }

        if (pod->terminating)
                return;

        if (waits_for_jobs && mark) {
                pod_hold_up(p, entry, POD_WAIT, BLOCKER_MARKED_POD, arena_printf(p->arena, "is marked by %s", mark),
                            NULL);
                return;
        }

        if (entry->turn != TURN_STUCK && is_migrated(p, pod)) {
                entry->migrates = true;
                entry->reason = arena_printf(p->arena, "%s, and KubeVirt is asked to migrate it", entry->reason);
                return;
        }

        if (waits_for_jobs)
                protect_work(p, entry);
        if (entry->action == POD_EVICT)
                protect_existence(p, entry);

        /* Its owner may still make the virtual machine one that migrates. */
        entry->held_by_dry_run = pod->kubevirt && entry->action == POD_BLOCK;
}
