#include "core/fleet/kubernetes/reopen.h"
#include "core/fleet/kubernetes/cordon.h"
#include "core/fleet/kubernetes/gpu-operator.h"
#include "core/fleet/kubernetes/node.h"
#include "core/fleet/kubernetes/plugins.h"
#include "core/plan/operands.h"
#include "core/plan/pods.h"
#include "core/repair/attempt.h"
#include "core/repair/deadline.h"
#include "core/repair/steps.h"
#include "core/repair/undo.h"

#define EVICTION_TRIES 3

/* A pod that started during the mismatch sits in back-off, or idles after a failed start. */
static bool needs_recreation(const Decision *d, const Pod *pod) {
        const Record *r = &d->next;
        const char *operand = operand_label(pod);

        if (pod->kind != POD_DAEMON_SET || pod_is_marked(pod, d->f->now))
                return false;
        if (operand && undo_find(r, UNDO_LABEL, operand))
                return false;

        if (undo_find(r, UNDO_DAEMON_SET, pod->controller_uid))
                return true;
        /* Only a pod that is newer than the driver shows that the GPUs are offered again. */
        if (pod->plugin != PLUGIN_NONE)
                return true;
        return pod->failing && (operand || pod->gpu_request);
}

/* Once, so that the replacements are left alone. */
static void plan_recreation(Decision *d) {
        if (d->next.attempt.node.recreation_planned)
                return;

        FOREACH(pod, d->f->cluster.pods)
                if (needs_recreation(d, pod))
                        undo_add(d->arena, &d->next, (Undo){ .kind = UNDO_POD, .target = pod->uid });
        d->next.attempt.node.recreation_planned = true;
}

static Progress recreate_pods(Decision *d) {
        Progress p = await_source(d, &d->f->cluster.pod_source);
        if (p != PROGRESS_DONE)
                return p;

        plugins_note(d);
        plan_recreation(d);

        FOREACH(pod, d->f->cluster.pods) {
                const Outcome *outcome = facts_outcome(d->f, ACTION_EVICT, pod->uid);

                if (!undo_find(&d->next, UNDO_POD, pod->uid) || pod->terminating)
                        continue;
                /* One that cannot be evicted restarts by itself in the end. */
                if (outcome && (outcome->status == STATUS_DONE || outcome->failures >= EVICTION_TRIES))
                        continue;

                p = wait_for_action(d, (Action){ .type = ACTION_EVICT, .target = pod->uid, .pod = pod },
                                    "Recreating the DaemonSets' pods that may have started before the driver worked");
        }
        return p;
}

static Progress await_mig_manager(Decision *d) {
        if (await_partitions(d) == PROGRESS_DONE)
                return PROGRESS_DONE;

        deadline_start(d, DEADLINE_PARTITIONS);
        if (d->reason && deadline_has_passed(d, DEADLINE_PARTITIONS))
                return attempt_fail(d, "%s Look at the MIG manager.", d->reason);
        return PROGRESS_WAITING;
}

static Progress await_ready(Decision *d) {
        const Node *node = d->f->cluster.node;

        if (!undo_last(&d->next, UNDO_CORDON))
                return PROGRESS_DONE;

        /* After a reboot, Ready is a leftover until the kubelet has reported from this boot. */
        if (!node->ready || !streq(node->boot_id, d->f->boot_id))
                return wait_because(d, "Waiting for the kubelet to report the node Ready.");
        return PROGRESS_DONE;
}

Progress node_reopen(Decision *d) {
        static const StepFunction after_repair[] = {
                recreate_pods,          operands_restore, await_mig_manager,        await_ready,
                plugins_await_cordoned, cordon_lift,      plugins_await_uncordoned,
        };
        static const StepFunction as_it_is[] = {
                operands_restore,
                cordon_lift,
        };

        if (!d->next.attempt.node.uid)
                return PROGRESS_DONE;
        if (await_node(d) != PROGRESS_DONE)
                return PROGRESS_WAITING;

        /* What we did to another Node went with it. */
        if (!attempt_node(d->f, &d->next.attempt))
                return PROGRESS_DONE;

        if (result_is_validated(d->next.attempt.result))
                return RUN_IN_ORDER(d, after_repair);
        return RUN_IN_ORDER(d, as_it_is);
}
