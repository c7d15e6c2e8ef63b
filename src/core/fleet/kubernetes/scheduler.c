#include "core/fleet/kubernetes/scheduler.h"
#include "core/fleet/fence.h"
#include "core/fleet/kubernetes/annotation.h"
#include "core/fleet/kubernetes/cordon.h"
#include "core/fleet/kubernetes/dry-run.h"
#include "core/fleet/kubernetes/evict.h"
#include "core/fleet/kubernetes/gpu-operator.h"
#include "core/fleet/kubernetes/node.h"
#include "core/fleet/kubernetes/plugins.h"
#include "core/fleet/kubernetes/publish.h"
#include "core/fleet/kubernetes/relief.h"
#include "core/fleet/kubernetes/reopen.h"
#include "core/fleet/kubernetes/slots.h"
#include "core/plan/host.h"
#include "core/plan/pods.h"
#include "core/repair/attempt.h"
#include "core/repair/undo.h"

static bool has_node(const Decision *d) {
        return d->next.attempt.node.uid;
}

static void enlist(Decision *d) {
        if (d->f->in_cluster != ANSWER_YES)
                return;

        /* Without it, the plan would have had a blocker. */
        assert(d->f->cluster.node);
        d->next.attempt.node.uid = d->f->cluster.node->uid;
        plugins_note(d);
}

static Progress await_facts(Decision *d) {
        const ClusterFacts *c = &d->f->cluster;
        const Source *const sources[] = {
                &c->node_source, &c->slot_source, &c->policy_source, &c->pod_source, &c->budget_source,
        };

        if (!has_node(d))
                return PROGRESS_DONE;

        FOREACH_ELEMENT(source, sources)
                if (await_source(d, *source) != PROGRESS_DONE)
                        return PROGRESS_WAITING;
        return PROGRESS_DONE;
}

static const char *loss(const Decision *d) {
        if (!has_node(d))
                return d->f->in_cluster == ANSWER_YES ? "The host has become a Kubernetes node." : NULL;
        if (!attempt_node(d->f, &d->next.attempt))
                return "The Node was deleted or has registered again.";
        return NULL;
}

static const char *reopening(const Decision *d) {
        const Node *node = attempt_node(d->f, &d->next.attempt);

        if (node && d->next.attempt.node.cordon_seen && !node->unschedulable)
                return "uncordoned the node";
        return NULL;
}

static Progress close_node(Decision *d) {
        const Attempt *attempt = &d->next.attempt;
        const Node *node = attempt_node(d->f, attempt);

        if (!node)
                return PROGRESS_DONE;

        if (!node->unschedulable) {
                /* The record may be behind, if the disk was full while the attempt was being undone. */
                if (d->f->started > d->next.entered && attempt->stage != STAGE_COMMITTED)
                        return attempt_back_out(d, "The service was restarted, and found no cordon.");

                /* A cordon that came after the label would stay for as long as the label does. */
                if (node_is_held(node) && !attempt->counted_for)
                        return attempt_back_out(d, "The node has the label " LABEL_HOLD ".");
        }

        return cordon_ensure(d);
}

static Progress pause_agents(Decision *d) {
        if (!has_node(d))
                return PROGRESS_DONE;
        return operands_pause(d);
}

static bool is_in_the_way(const PodPlan *entry, OperationType operation) {
        if (entry->action == POD_KEEP || entry->turn == TURN_STUCK)
                return false;
        return entry->turn != TURN_AGENT || !operation_installs(operation);
}

static const char *pod_blocker(Arena *arena, const Facts *f, const Record *r) {
        Plan plan = { .remedy = r->attempt.remedy };
        Planner planner = { arena, f, r->repair.options, &plan };

        /* Budgets are no matter here: only whether a pod is left that should have gone. */
        planner.options.disable_eviction = true;
        planner.options.returning = r->attempt.node.returning;
        plan_pods(&planner);

        FOREACH(entry, plan.pods)
                if (is_in_the_way(entry, r->attempt.operation.type))
                        return arena_printf(arena, "pod %s is still here", pod_object(arena, entry->pod));
        return NULL;
}

static const char *blocker(Arena *arena, const Facts *f, const Record *r) {
        const ClusterFacts *c = &f->cluster;
        const Source *const sources[] = { &c->node_source, &c->policy_source, &c->pod_source };

        if (!r->attempt.node.uid)
                return f->in_cluster == ANSWER_NO ? NULL : "this host may be a Kubernetes node, and was not drained";

        FOREACH_ELEMENT(source, sources)
                if (!(*source)->known)
                        return or_else((*source)->error, "the cluster could not be read");

        const Node *node = attempt_node(f, &r->attempt);
        if (!node)
                return "the Node is not the one that was drained";
        if (!node->unschedulable)
                return "the node is not cordoned";
        return pod_blocker(arena, f, r);
}

/* The MIG manager is an operand, and so is paused until the Node is given back. */
static bool restores_partitions(const Decision *d) {
        if (!has_node(d))
                return false;
        return mig_is_managed(d->f) || !hooks_declare(&d->f->hooks, HOOK_LOADED);
}

static void keep_closed(Decision *d) {
        const Attempt *attempt = &d->next.attempt;

        if (!attempt_node(d->f, attempt))
                return;

        /* A new cordon needs a slot. */
        if (attempt->node.cordon_seen || slot_held(d->f, attempt))
                cordon_ensure(d);
}

static void reset(Decision *d) {
        d->next.attempt.node.cordon_seen = false;
        d->next.attempt.node.recreation_planned = false;
        d->next.attempt.node.returning = (Returning){};
}

/* The coordinator has read the cluster by now. */
static Progress recover(Decision *d) {
        const Node *node = d->f->cluster.node;
        Attempt *attempt = &d->next.attempt;

        if (!node)
                return PROGRESS_DONE;
        if (!attempt->slot.uid && !cordon_is_a_repairs(node))
                return PROGRESS_DONE;

        attempt->remedy = REMEDY_RELOAD;
        attempt->node.uid = node->uid;
        attempt->node.cordon_seen = true;

        /* Whether the autoscaler guards were there before us cannot be told. They are harmless, and stay. */
        undo_add(d->arena, &d->next, (Undo){ .kind = UNDO_CORDON });
        operands_recover(d);
        return PROGRESS_DONE;
}

static void note_gpus_offered(Decision *d) {
        const Facts *f = d->f;

        if (d->next.state != STATE_IDLE || !f->cluster.node)
                return;
        if (!f->diagnosis || f->diagnosis->verdict != VERDICT_OK)
                return;

        d->next.gpus_offered = f->cluster.node->gpus;
        d->next.gpus_offered_known = true;
}

static void listen(Decision *d) {
        annotation_take_request(d);
        note_gpus_offered(d);
}

/* No event says that a mark or a grace period has ended. */
static void wake_for_pods(Decision *d) {
        FOREACH(pod, d->f->cluster.pods) {
                if (pod->mark_ends > d->f->now)
                        wake_on(d, pod->mark_ends);
                if (pod->terminating && pod_overdue_at(pod) > d->f->now)
                        wake_on(d, pod_overdue_at(pod));
        }
}

static void reconcile(Decision *d) {
        wake_for_pods(d);
        dry_runs_sync(d);
        relief_sync(d);
        annotation_remove_request(d);
        fence_sync(d);
        hold_sync(d);
        publish(d);
}

const Scheduler kubernetes_scheduler = {
        .rehearse = dry_runs_await,
        .enlist = enlist,
        .has_work = has_node,
        .await_facts = await_facts,
        .loss = loss,
        .reopening = reopening,
        .close = close_node,
        .evacuate = evict_workloads,
        .pause_agents = pause_agents,
        .evict_agents = evict_agents,
        .reopen = node_reopen,
        .blocker = blocker,
        .restores_partitions = restores_partitions,
        .keep_closed = keep_closed,
        .reset = reset,
        .recover = recover,
        .listen = listen,
        .reconcile = reconcile,
};
