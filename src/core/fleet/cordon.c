#include "core/fleet/cordon.h"
#include "core/fleet/fence.h"
#include "core/plan/operands.h"
#include "core/plan/pods.h"

/* A cordoned, drained node is just what an autoscaler would delete. */
static const char *const autoscaler_guards[] = {
        "cluster-autoscaler.kubernetes.io/scale-down-disabled",
        "karpenter.sh/do-not-disrupt",
};

const Node *attempt_node(const Facts *f, const Attempt *attempt) {
        const Node *node = f->cluster.node;

        return node && streq(node->uid, attempt->node_uid) ? node : NULL;
}

/* Whether the cordon is ours, but no repair's. */
static bool is_parked(const Node *node) {
        return matches(label_get(node->annotations, ANNOTATION_CORDON), CORDON_FENCE " " CORDON_HOLD);
}

static bool can_recover(const Facts *f) {
        const ClusterFacts *c = &f->cluster;

        if (!f->kubelet_sought)
                return false;
        if (f->in_cluster == ANSWER_NO)
                return true;
        if (!c->node_source.known)
                return false;

        /* A cluster that is not enrolled has no slots. A cordoned node may hold one, whatever we may read just now. */
        return c->slot_source.known || (c->slot_source.forbidden && !(c->node && c->node->unschedulable));
}

bool attempt_recover(Decision *d) {
        const Facts *f = d->f;
        const Node *node = f->cluster.node;
        Attempt *attempt = &d->next.attempt;

        if (!can_recover(f))
                return false;

        attempt->lost = false;
        FOREACH(slot, f->cluster.slots)
                if (streq(slot->node, f->cluster.node_name)) {
                        attempt->slot_name = slot->name;
                        attempt->slot_uid = slot->uid;
                }
        if (!node || (!attempt->slot_uid && (!label_get(node->annotations, ANNOTATION_CORDON) || is_parked(node))))
                return true;

        attempt->remedy = REMEDY_RELOAD;
        attempt->node_uid = node->uid;
        attempt->cordon_seen = true;
        undo_add(d->arena, &d->next, (Undo){ .kind = UNDO_CORDON });

        /* Whether the autoscaler guards were there before us cannot be told. They are harmless, and stay. */
        FOREACH(label, node->labels) {
                const char *previous = operand_unpaused_value(d->arena, label->value);

                if (previous && operand_stage(label->key) >= 0)
                        undo_add(d->arena, &d->next,
                                 (Undo){ UNDO_LABEL, label->key, .previous = previous, .ours = label->value });
        }
        return true;
}

static bool patching(Decision *d, const char *what) {
        stay_for(d, (Action){ .type = ACTION_PATCH_NODE }, what);
        return false;
}

bool cordon_ensure(Decision *d) {
        const Node *node = d->f->cluster.node;
        Attempt *attempt = &d->next.attempt;

        /* After a person's uncordon, the next cordon is not ours. */
        if (attempt->cordon_seen && !node->unschedulable)
                edit_annotation(d, ANNOTATION_CORDON, NULL);
        if (attempt->cordon_seen)
                return true;

        /* Listed even under an administrator's cordon, which may be lifted before our write arrives. Only the mark
         * says whose the cordon is. */
        undo_add(d->arena, &d->next, (Undo){ .kind = UNDO_CORDON });
        edit_annotation(d, ANNOTATION_RELEASED, NULL);
        if (!node->unschedulable)
                d->patch.unschedulable = ANSWER_YES;
        if (!node->unschedulable || is_parked(node))
                edit_annotation(d, ANNOTATION_CORDON, d->next.repair.id);

        FOREACH_ELEMENT(key, autoscaler_guards) {
                const char *value = label_get(node->annotations, *key);

                if (!streq(value, "true"))
                        undo_add(d->arena, &d->next,
                                 (Undo){ UNDO_ANNOTATION, *key, .previous = value, .ours = "true" });
                edit_annotation(d, *key, "true");
        }

        if (d->patch.unschedulable == ANSWER_YES || d->patch.annotations.n > 0) {
                d->patch_needs_record = true;
                return patching(d, "Cordoning the node");
        }

        attempt->cordon_seen = true;
        return true;
}

bool cordon_lift(Decision *d) {
        const Node *node = d->f->cluster.node;
        Record *r = &d->next;
        bool ours = label_get(node->annotations, ANNOTATION_CORDON) && !is_parked(node);

        if (!undo_last(r, UNDO_CORDON))
                return true;

        /* The labels are forgotten only now: until the write below has landed, a late pause still could. */
        if (!ours && streq(label_get(node->annotations, ANNOTATION_RELEASED), r->attempt.id)) {
                undo_drop(d->arena, r, UNDO_CORDON, NULL);
                undo_drop(d->arena, r, UNDO_ANNOTATION, NULL);
                undo_drop(d->arena, r, UNDO_LABEL, NULL);
                r->attempt.cordon_seen = false;
                /* The device plugin's time starts here, however long a hold or an outage lasted. */
                r->entered = d->f->uptime;
                return true;
        }

        if (ours && node->unschedulable && node_is_held(node))
                /* The cordon is the hold's from here on, so that the repair can end and free its slot. */
                edit_annotation(d, ANNOTATION_CORDON, CORDON_HOLD);
        else if (ours && node->unschedulable && fence_stays(d)) {
                r->fenced = true;
                edit_annotation(d, ANNOTATION_CORDON, CORDON_FENCE);
        } else if (ours) {
                d->patch.unschedulable = ANSWER_NO;
                edit_annotation(d, ANNOTATION_CORDON, NULL);
        }
        FOREACH(undo, r->undo)
                if (undo->kind == UNDO_ANNOTATION && streq(label_get(node->annotations, undo->target), undo->ours))
                        edit_annotation(d, undo->target, undo->previous);

        /* Written even if there is nothing to lift: it changes the Node's version, so a cordon of ours that is still
         * on its way can no longer land after the slot is freed. */
        edit_annotation(d, ANNOTATION_RELEASED, r->attempt.id);
        return patching(d, d->patch.unschedulable == ANSWER_NO ? "Uncordoning the node" :
                                                                 "Removing our marks from the node");
}

static const PodPlan *operand_pod(const Plan *plan, const char *key) {
        FOREACH(entry, plan->pods)
                if (entry->action == POD_PAUSE && streq(operand_label(entry->pod), key))
                        return entry;
        return NULL;
}

static bool pause_stage(Decision *d, const Plan *plan, int stage) {
        const PodPlan *left = NULL;

        FOREACH(label, d->f->cluster.node->labels) {
                if (operand_stage(label->key) != stage)
                        continue;

                const PodPlan *entry = operand_pod(plan, label->key);
                const char *paused = operand_paused_value(d->arena, label->value);

                if (paused && (entry || !streq(label->key, OPERAND_TOOLKIT))) {
                        undo_add(d->arena, &d->next,
                                 (Undo){ UNDO_LABEL, label->key, .previous = label->value, .ours = paused });
                        edit_label(d, label->key, paused);
                }
                left = left ? left : entry;
        }

        if (d->patch.labels.n > 0) {
                d->patch_needs_record = true;
                return patching(d, "Pausing the GPU Operator's operands");
        }
        if (left)
                stay(d, "Waiting for the operand %s to end.", pod_object(d->arena, left->pod));
        return !left;
}

bool operands_pause(Decision *d, const Plan *plan) {
        for (int stage = 0; stage < OPERAND_STAGES; stage++)
                if (!pause_stage(d, plan, stage))
                        return false;
        return true;
}

bool operands_restore(Decision *d) {
        const Node *node = d->f->cluster.node;

        for (int stage = OPERAND_STAGES - 1; stage >= 0; stage--) {
                FOREACH(undo, d->next.undo)
                        if (undo->kind == UNDO_LABEL && operand_stage(undo->target) == stage &&
                            streq(label_get(node->labels, undo->target), undo->ours))
                                edit_label(d, undo->target, undo->previous);

                if (d->patch.labels.n > 0)
                        return patching(d, "Bringing back the GPU Operator's operands");
        }
        return true;
}
