#include <inttypes.h>

#include "core/plan/budgets.h"
#include "core/plan/protections.h"

/* The API server asks no budget about a pod that has not started or is ending. KubeVirt's budget is there to keep a pod
 * from being deleted while it migrates. */
static bool budget_governs(const Budget *budget, const PodPlan *entry) {
        const Pod *pod = entry->pod;

        if (entry->action != POD_EVICT || entry->migrates)
                return false;
        if (pod->pending || pod->terminating)
                return false;
        return budget_covers(budget, pod);
}

/* A pod that is not Ready goes for free, as long as enough of the others are. */
static bool budget_is_charged(const Budget *budget, const Pod *pod) {
        if (pod->ready)
                return true;
        if (budget->always_allows_unready)
                return false;
        return budget->desired == 0 || budget->healthy < budget->desired;
}

static void find_budget(const Planner *p, PodPlan *entry) {
        const Budget *found = NULL;
        Strings names = {};

        FOREACH(budget, p->f->cluster.budgets)
                if (budget_governs(budget, entry)) {
                        APPEND(p->arena, names, budget->name);
                        found = budget;
                }

        if (!found)
                return;

        if (names.n > 1) {
                pod_hold_up(
                        p, entry, POD_BLOCK, BLOCKER_DISRUPTION_BUDGET,
                        arena_printf(p->arena,
                                     "is under more than one disruption budget (%s), which never allows an eviction",
                                     strings_join(p->arena, names, ", ")),
                        "Leave it under one budget, or bypass them once: lockstepctl repair --disable-eviction");
                return;
        }

        if (entry->turn == TURN_REST)
                entry->turn = TURN_BUDGETED;
        if (budget_is_charged(found, entry->pod))
                entry->budget = found;
}

static void hold_up_by_budget(const Planner *p, PodPlan *entry) {
        const Budget *budget = entry->budget;
        bool never = budget->current && budget->expected <= budget->desired;
        const char *why =
                arena_printf(p->arena, "is under the disruption budget %s, which %s 1 of its %" PRId64 " pods to go",
                             budget->name, never ? "can never allow" : "does not now allow", budget->expected);

        pod_hold_up(p, entry, never ? POD_BLOCK : POD_WAIT, BLOCKER_DISRUPTION_BUDGET, why, NULL);
}

/* Counted here, since a dry run uses nothing up: two pods under a budget of one would both pass it. */
static void plan_budget(const Planner *p, const Budget *budget) {
        int64_t room = budget_room(budget);
        int64_t needed = 0;

        FOREACH(entry, p->plan->pods) {
                if (entry->budget != budget)
                        continue;

                if (room <= 0 || entry->turn == TURN_STUCK) {
                        hold_up_by_budget(p, entry);
                        continue;
                }

                needed++;
                if (needed > room) {
                        p->plan->rolls = true;
                        entry->reason =
                                arena_printf(p->arena, "%s, and goes when the disruption budget %s has room again",
                                             entry->reason, budget->name);
                }
        }
}

void plan_budgets(const Planner *p) {
        FOREACH(entry, p->plan->pods)
                find_budget(p, entry);

        if (p->options.budgets_spent)
                return;

        FOREACH(budget, p->f->cluster.budgets)
                plan_budget(p, budget);
}
