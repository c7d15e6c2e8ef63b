#include "core/fleet/kubernetes/kubernetes.h"
#include "core/plan/operands.h"
#include "core/plan/pods.h"
#include "core/repair/undo.h"

static const PodPlan *operand_pod(const Plan *plan, const char *key) {
        FOREACH(entry, plan->pods)
                if (entry->action == POD_PAUSE && streq(operand_label(entry->pod), key))
                        return entry;
        return NULL;
}

static void pause_label(Decision *d, const Label *label) {
        const char *paused = operand_paused_value(d->arena, label->value);

        if (!paused)
                return;
        /* The plan may leave the toolkit running. */
        if (streq(label->key, OPERAND_TOOLKIT) && !operand_pod(&d->plan, label->key))
                return;

        undo_add(d->arena, &d->next, (Undo){ UNDO_LABEL, label->key, .previous = label->value, .ours = paused });
        edit_label(d, label->key, paused);
}

static Progress pause_stage(Decision *d, int stage) {
        const PodPlan *left = NULL;

        FOREACH(label, d->f->cluster.node->labels) {
                if (operand_stage(label->key) != stage)
                        continue;

                pause_label(d, label);
                if (!left)
                        left = operand_pod(&d->plan, label->key);
        }

        if (d->patch.labels.n > 0) {
                d->patch_needs_record = true;
                return wait_for_edits(d, "Pausing the GPU Operator's operands");
        }
        if (left)
                return wait_because(d, "Waiting for the operand %s to end.", pod_object(d->arena, left->pod));
        return PROGRESS_DONE;
}

Progress operands_pause(Decision *d) {
        for (int stage = 0; stage < OPERAND_STAGES; stage++)
                if (pause_stage(d, stage) != PROGRESS_DONE)
                        return PROGRESS_WAITING;
        return PROGRESS_DONE;
}

static Progress restore_stage(Decision *d, int stage) {
        const Node *node = d->f->cluster.node;

        FOREACH(undo, d->next.undo) {
                if (undo->kind != UNDO_LABEL || operand_stage(undo->target) != stage)
                        continue;
                if (streq(label_get(node->labels, undo->target), undo->ours))
                        edit_label(d, undo->target, undo->previous);
        }

        if (d->patch.labels.n > 0)
                return wait_for_edits(d, "Bringing back the GPU Operator's operands");
        return PROGRESS_DONE;
}

Progress operands_restore(Decision *d) {
        for (int stage = OPERAND_STAGES - 1; stage >= 0; stage--)
                if (restore_stage(d, stage) != PROGRESS_DONE)
                        return PROGRESS_WAITING;
        return PROGRESS_DONE;
}

void operands_recover(Decision *d) {
        FOREACH(label, d->f->cluster.node->labels) {
                const char *previous = operand_unpaused_value(d->arena, label->value);

                if (previous && operand_stage(label->key) >= 0)
                        undo_add(d->arena, &d->next,
                                 (Undo){ UNDO_LABEL, label->key, .previous = previous, .ours = label->value });
        }
}
