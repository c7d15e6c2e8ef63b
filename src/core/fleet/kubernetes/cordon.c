#include "core/fleet/kubernetes/cordon.h"
#include "core/fleet/fence.h"
#include "core/fleet/kubernetes/node.h"
#include "core/repair/undo.h"

/* A cordoned, drained node is just what an autoscaler would delete. */
static const char *const autoscaler_guards[] = {
        "cluster-autoscaler.kubernetes.io/scale-down-disabled",
        "karpenter.sh/do-not-disrupt",
};

/* Whether the cordon is ours, but no repair's. */
static bool is_parked(const Node *node) {
        return matches(label_get(node->annotations, ANNOTATION_CORDON), CORDON_FENCE " " CORDON_HOLD);
}

bool cordon_is_a_repairs(const Node *node) {
        return label_get(node->annotations, ANNOTATION_CORDON) && !is_parked(node);
}

static void guard_from_autoscalers(Decision *d, const Node *node) {
        FOREACH_ELEMENT(key, autoscaler_guards) {
                const char *value = label_get(node->annotations, *key);

                if (streq(value, "true"))
                        continue;

                undo_add(d->arena, &d->next, (Undo){ UNDO_ANNOTATION, *key, .previous = value, .ours = "true" });
                edit_annotation(d, *key, "true");
        }
}

Progress cordon_ensure(Decision *d) {
        const Node *node = attempt_node(d->f, &d->next.attempt);
        NodeState *state = &d->next.attempt.node;

        assert(node);

        if (state->cordon_seen) {
                /* After a person's uncordon, the next cordon is not ours. */
                if (!node->unschedulable)
                        edit_annotation(d, ANNOTATION_CORDON, NULL);
                return PROGRESS_DONE;
        }

        /* Listed even under an administrator's cordon, which may be lifted before our write arrives. Only the mark
         * says whose the cordon is. */
        undo_add(d->arena, &d->next, (Undo){ .kind = UNDO_CORDON });
        edit_annotation(d, ANNOTATION_RELEASED, NULL);
        if (!node->unschedulable)
                d->patch.unschedulable = ANSWER_YES;
        if (!node->unschedulable || is_parked(node))
                edit_annotation(d, ANNOTATION_CORDON, d->next.repair.id);
        guard_from_autoscalers(d, node);

        if (d->patch.unschedulable == ANSWER_YES || d->patch.annotations.n > 0) {
                d->patch_needs_record = true;
                return wait_for_edits(d, "Cordoning the node");
        }

        state->cordon_seen = true;
        return PROGRESS_DONE;
}

static void uncordon_or_hand_over(Decision *d, const Node *node) {
        if (node->unschedulable && node_is_held(node))
                /* The cordon is the hold's from here on, so that the repair can end and free its slot. */
                edit_annotation(d, ANNOTATION_CORDON, CORDON_HOLD);
        else if (node->unschedulable && fence_stays(d)) {
                d->next.fenced = true;
                edit_annotation(d, ANNOTATION_CORDON, CORDON_FENCE);
        } else {
                d->patch.unschedulable = ANSWER_NO;
                edit_annotation(d, ANNOTATION_CORDON, NULL);
        }
}

Progress cordon_lift(Decision *d) {
        const Node *node = attempt_node(d->f, &d->next.attempt);
        Record *r = &d->next;

        assert(node);

        if (!undo_last(r, UNDO_CORDON))
                return PROGRESS_DONE;

        if (cordon_is_a_repairs(node))
                uncordon_or_hand_over(d, node);
        else if (streq(label_get(node->annotations, ANNOTATION_RELEASED), r->attempt.id)) {
                /* The labels are forgotten only now: until the write below had landed, a late pause still could. */
                undo_drop(d->arena, r, UNDO_CORDON, NULL);
                undo_drop(d->arena, r, UNDO_ANNOTATION, NULL);
                undo_drop(d->arena, r, UNDO_LABEL, NULL);
                r->attempt.node.cordon_seen = false;
                return PROGRESS_DONE;
        }

        FOREACH(undo, r->undo)
                if (undo->kind == UNDO_ANNOTATION && streq(label_get(node->annotations, undo->target), undo->ours))
                        edit_annotation(d, undo->target, undo->previous);

        /* Written even if there is nothing to lift: it changes the Node's version, so a cordon of ours that is still
         * on its way can no longer land after the slot is freed. */
        edit_annotation(d, ANNOTATION_RELEASED, r->attempt.id);

        if (d->patch.unschedulable == ANSWER_NO)
                return wait_for_edits(d, "Uncordoning the node");
        return wait_for_edits(d, "Removing our marks from the node");
}
