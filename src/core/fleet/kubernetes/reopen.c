/* Giving the Node back. A driver that works is of no use to pods until the device plugin or the DRA driver offers its
 * GPUs again. So after a repair, the DaemonSets' pods that may have met the old driver are recreated, and the cordon is
 * lifted only once the plugins are back. After a back-out or a cancel, only our own changes are undone. */

#include <inttypes.h>

#include "core/fleet/kubernetes/kubernetes.h"
#include "core/plan/operands.h"
#include "core/plan/pods.h"
#include "core/repair/attempt.h"
#include "core/repair/deadline.h"
#include "core/repair/steps.h"
#include "core/repair/undo.h"

/* The kubelet works out the Node's status every 10 seconds, so an older count may be that of a plugin that is gone. */
#define STATUS_MAX_AGE (12 * USEC_PER_SEC)

static const char *const plugin_names[] = {
        [PLUGIN_DEVICE] = "device plugin",
        [PLUGIN_DRA] = "DRA driver",
};

void plugins_note(Decision *d) {
        NodeState *state = &d->next.attempt.fleet.node;

        FOREACH(pod, d->f->cluster.pods) {
                if (pod->plugin == PLUGIN_NONE || pod->finished)
                        continue;

                if (pod->plugin == PLUGIN_DEVICE)
                        state->device_plugin = true;
                else
                        state->dra_driver = true;

                if (pod->kind == POD_CONTROLLED && !pod->tolerates_cordon)
                        state->plugin_needs_uncordon = true;
        }
}

static bool is_leaving(const Decision *d, const Pod *pod) {
        const Outcome *eviction = facts_outcome(d->f, ACTION_EVICT, pod->uid);

        if (pod->finished || pod->terminating)
                return true;
        return eviction && eviction->status == STATUS_DONE;
}

/* Why that plugin does not count as back, or NULL. Its pods from before the new driver have been evicted by now. */
static const char *find_absence(const Decision *d, PluginKind kind) {
        bool has_pod = false;

        FOREACH(pod, d->f->cluster.pods) {
                if (pod->plugin != kind || is_leaving(d, pod))
                        continue;
                if (!pod->ready)
                        return arena_printf(d->arena, "The %s's pod %s is %s", plugin_names[kind],
                                            pod_object(d->arena, pod), pod->pending ? "Pending" : "not Ready");
                has_pod = true;
        }

        if (!has_pod)
                return arena_printf(d->arena, "The %s has no new pod on this node", plugin_names[kind]);
        return NULL;
}

static const char *find_any_absence(const Decision *d) {
        const NodeState *state = &d->next.attempt.fleet.node;
        const char *absence = NULL;

        if (state->device_plugin)
                absence = find_absence(d, PLUGIN_DEVICE);
        if (state->dra_driver && !absence)
                absence = find_absence(d, PLUGIN_DRA);
        return absence;
}

/* Why the Node's count of GPUs is too low, or NULL. */
static const char *find_shortage(const Decision *d) {
        const Record *r = &d->next;
        uint64_t offered = d->f->cluster.node->gpus;

        if (offered < r->fleet.gpus_offered)
                return arena_printf(d->arena, "The node offers %" PRIu64 " of its %" PRIu64 " GPUs", offered,
                                    r->fleet.gpus_offered);

        /* We were installed during the mismatch. */
        if (offered == 0 && !r->fleet.gpus_offered_known && r->attempt.fleet.node.device_plugin)
                return "The node offers no GPU";
        return NULL;
}

static const char *describe_device_plugin(const Decision *d) {
        FOREACH(pod, d->f->cluster.pods)
                if (pod->plugin == PLUGIN_DEVICE && !is_leaving(d, pod))
                        return arena_printf(d->arena, "the device plugin's pod %s", pod_object(d->arena, pod));
        return "the device plugin, which has no pod here";
}

static Progress await_count(Decision *d) {
        const char *shortage = find_shortage(d);

        if (!shortage)
                return PROGRESS_DONE;

        deadline_start(d, DEADLINE_GPUS);
        if (deadline_has_passed(d, DEADLINE_GPUS))
                return attempt_fail(d, "%s, although the driver works. Look at %s.", shortage,
                                    describe_device_plugin(d));
        return wait_because(d, "%s. Waiting for the device plugin.", shortage);
}

static Progress await_pods(Decision *d) {
        Cache *cache = &d->next.cache;
        const char *absence = find_any_absence(d);

        if (!absence) {
                if (cache->plugins_ready_since == 0)
                        cache->plugins_ready_since = d->f->uptime;
                return PROGRESS_DONE;
        }

        cache->plugins_ready_since = 0;
        cache->saw_gpu_shortage = false;

        deadline_start(d, DEADLINE_GPUS);
        if (deadline_has_passed(d, DEADLINE_GPUS))
                return attempt_fail(d, "%s after ValidateTimeout=%s, although the driver works.", absence,
                                    deadline_format(d, DEADLINE_GPUS));
        return wait_because(d, "%s. Waiting for it.", absence);
}

/* A pod is Ready before its plugin has registered, and may never get that far. */
static Progress await_fresh_count(Decision *d) {
        Cache *cache = &d->next.cache;

        Progress p = await_count(d);
        if (p != PROGRESS_DONE) {
                cache->saw_gpu_shortage = true;
                return p;
        }

        /* The count has risen under the new pod, so it is that pod's. */
        if (cache->saw_gpu_shortage)
                return PROGRESS_DONE;

        if (await_uptime(d, cache->plugins_ready_since + STATUS_MAX_AGE) != PROGRESS_DONE)
                return wait_because(d, "Waiting a few seconds, to see that the GPUs stay on offer.");
        return PROGRESS_DONE;
}

static Progress await_plugins(Decision *d) {
        static const StepFunction checks[] = { await_pods, await_fresh_count };

        return RUN_IN_ORDER(d, checks);
}

static Progress plugins_await_cordoned(Decision *d) {
        const NodeState *state = &d->next.attempt.fleet.node;

        if (!state->device_plugin && !state->dra_driver)
                return PROGRESS_DONE;
        if (state->plugin_needs_uncordon || !undo_last(&d->next, UNDO_CORDON))
                return PROGRESS_DONE;
        return await_plugins(d);
}

static Progress plugins_await_uncordoned(Decision *d) {
        /* A plugin that we do not know by its pod may need the uncordon too, so the count is checked here as well. */
        if (!d->next.attempt.fleet.node.plugin_needs_uncordon)
                return await_count(d);

        /* Under a person's cordon it cannot come back, and no pod would ask for it. */
        if (d->f->cluster.node->unschedulable)
                return PROGRESS_DONE;
        return await_plugins(d);
}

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
        if (d->next.attempt.fleet.node.recreation_planned)
                return;

        FOREACH(pod, d->f->cluster.pods)
                if (needs_recreation(d, pod))
                        undo_add(d->arena, &d->next, (Undo){ .kind = UNDO_POD, .target = pod->uid });
        d->next.attempt.fleet.node.recreation_planned = true;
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
        if (d->wait.type == WAIT_FOR_CONDITION && deadline_has_passed(d, DEADLINE_PARTITIONS))
                return attempt_fail(d, "%s Look at the MIG manager.", d->wait.reason.text);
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

        if (!d->next.attempt.fleet.node.uid)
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
