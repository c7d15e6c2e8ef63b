#include "ctl/site.h"
#include "base/paths.h"
#include "host/hooks.h"
#include "host/kubelet.h"

Site site_read(const Invocation *in) {
        Site site = { .layers = config_read(&in->root, CONFIGURATION_DIRECTORY) };
        Kubelet kubelet = kubelet_find(&in->root);
        Facts *f = &site.facts;

        f->settings = config_merge(in->arena, NULL, site.layers);
        f->hooks = hooks_find(&in->root, CONFIGURATION_DIRECTORY);
        f->in_cluster = in->kubeconfig || in->node ? ANSWER_YES : cluster_membership(&f->settings, &kubelet);
        if (f->in_cluster != ANSWER_YES || f->settings.error)
                return site;

        /* A kubeconfig that the user names lies outside --root. */
        site.access = (ClusterAccess){
                { in->kubeconfig ? NULL : in->root.folder,
                  or_else(in->kubeconfig, or_else(f->settings.kubeconfig, kubelet.kubeconfig)), in->context },
                or_else(in->node, f->settings.node_name),
        };
        site.cluster = cluster_read(&site.access);
        f->cluster = cluster_facts(site.cluster, in->arena);
        f->settings = config_merge(in->arena, &f->cluster, site.layers);
        return site;
}

void site_done(Site *site) {
        cluster_free(site->cluster);
}
