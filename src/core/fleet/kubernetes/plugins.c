#include <inttypes.h>

#include "core/fleet/kubernetes/plugins.h"
#include "core/plan/pods.h"
#include "core/repair/attempt.h"
#include "core/repair/deadline.h"
#include "core/repair/undo.h"

/* The kubelet works out the Node's status every 10 seconds, so an older count may be that of a plugin that is gone. */
#define STATUS_MAX_AGE (12 * USEC_PER_SEC)

static const char *const plugin_names[] = {
        [PLUGIN_DEVICE] = "device plugin",
        [PLUGIN_DRA] = "DRA driver",
};

void plugins_note(Decision *d) {
        NodeState *state = &d->next.attempt.node;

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
        const NodeState *state = &d->next.attempt.node;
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

        if (offered < r->gpus_offered)
                return arena_printf(d->arena, "The node offers %" PRIu64 " of its %" PRIu64 " GPUs", offered,
                                    r->gpus_offered);

        /* We were installed during the mismatch. */
        if (offered == 0 && !r->gpus_offered_known && r->attempt.node.device_plugin)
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

Progress plugins_await_cordoned(Decision *d) {
        const NodeState *state = &d->next.attempt.node;

        if (!state->device_plugin && !state->dra_driver)
                return PROGRESS_DONE;
        if (state->plugin_needs_uncordon || !undo_last(&d->next, UNDO_CORDON))
                return PROGRESS_DONE;
        return await_plugins(d);
}

Progress plugins_await_uncordoned(Decision *d) {
        /* A plugin that we do not know by its pod may need the uncordon too, so the count is checked here as well. */
        if (!d->next.attempt.node.plugin_needs_uncordon)
                return await_count(d);

        /* Under a person's cordon it cannot come back, and no pod would ask for it. */
        if (d->f->cluster.node->unschedulable)
                return PROGRESS_DONE;
        return await_plugins(d);
}
