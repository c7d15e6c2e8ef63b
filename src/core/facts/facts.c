#include "core/facts/facts.h"

DEFINE_NAMES(status_names, "running", "done", "failed", "deferred", "refused");

const Outcome *facts_outcome(const Facts *f, ActionType type, const char *target) {
        FOREACH(outcome, f->outcomes)
                if (outcome->type == type && streq(outcome->target, target))
                        return outcome;
        return NULL;
}

Answer cluster_membership(const Settings *settings, const Kubelet *kubelet) {
        if (settings->kubernetes != ANSWER_UNKNOWN)
                return settings->kubernetes;
        return settings->kubeconfig ? ANSWER_YES : kubelet->present;
}

bool settings_are_whole(const Facts *f) {
        const ClusterFacts *c = &f->cluster;

        if (!f->kubelet_sought || f->settings.error)
                return false;
        /* The Node's labels say which pool's settings apply. */
        return f->in_cluster == ANSWER_NO || (c->node && c->policy_source.known);
}
