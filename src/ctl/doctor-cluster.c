#include "ctl/doctor.h"
#include "kube/blocking-client.h"

#define ENROL "As the cluster's administrator, run: lockstepctl manifest | kubectl apply -f -"
#define USE_KUBELETS "A kubelet's own credential has this; see Kubeconfig= in gpu-lockstep.conf(5)."

typedef struct Permission {
        const char *verbs, *group, *resource, *subresource, *namespace, *name;
        const char *fix;
} Permission;

static int is_allowed(BlockingClient *api, const Permission *p, const char *verb, Error *error) {
        _cleanup_json_ Json *review = must(json_object_new_object()), *reply = NULL;
        Json *attributes = json_make(review, "spec.resourceAttributes");

        json_set_string(attributes, "verb", verb);
        json_set_string(attributes, "group", p->group);
        json_set_string(attributes, "resource", p->resource);
        json_set_string(attributes, "subresource", p->subresource);
        json_set_string(attributes, "namespace", p->namespace);
        json_set_string(attributes, "name", p->name);

        int r = blocking_client_call(api,
                                     (Query){ .method = "POST",
                                              .path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
                                              .body = review },
                                     &reply, error);
        return r < 0 ? r : json_true(reply, "status.allowed");
}

static void examine_permission(Doctor *d, BlockingClient *api, const Permission *p) {
        Strings verbs = text_split(d->arena, p->verbs, " "), denied = {};
        const char *what =
                arena_printf(d->arena, "%s%s%s%s%s", p->resource, p->subresource ? "/" : "",
                             or_else(p->subresource, ""), p->namespace ? " in " : "", or_else(p->namespace, ""));
        Error error;

        FOREACH(verb, verbs) {
                int r = is_allowed(api, p, *verb, &error);
                if (r < 0) {
                        doctor_note(d, "permission", HEALTH_UNKNOWN, "Try again.", "Cannot ask about %s. %s.", what,
                                    error.message);
                        return;
                }
                if (r == 0)
                        APPEND(d->arena, denied, *verb);
        }

        doctor_note(d, "permission", denied.n > 0 ? HEALTH_ERROR : HEALTH_OK, p->fix, "It may %s%s %s.",
                    denied.n > 0 ? "not " : "", strings_join(d->arena, denied.n > 0 ? denied : verbs, ", "), what);
}

static void examine_permissions(Doctor *d) {
        const ClusterFacts *c = &d->site->facts.cluster;
        _cleanup_(blocking_client_close) BlockingClient api = blocking_client_open(&d->site->access.source);
        const Permission permissions[] = {
                { "patch", "", "nodes", .name = c->node_name, .fix = USE_KUBELETS },
                { "patch", "", "nodes", "status", .name = c->node_name, .fix = USE_KUBELETS },
                { "create", "", "pods", "eviction", .fix = USE_KUBELETS },
                { "delete", "", "pods", .fix = USE_KUBELETS },
                { "create", "", "events", .fix = USE_KUBELETS },
                { "list watch", "", "nodes", .fix = ENROL },
                { "list watch", "", "configmaps", NULL, POLICY_NAMESPACE, POLICY_NAME, ENROL },
                { "list watch create patch delete", "", "configmaps", NULL, SLOT_NAMESPACE, NULL, ENROL },
                { "list watch", "policy", "poddisruptionbudgets", .fix = ENROL },
                { "get", "resource.k8s.io", "resourceclaims", .fix = ENROL },
        };

        FOREACH_ELEMENT(permission, permissions)
                examine_permission(d, &api, permission);

        /* A node may list only its own pods, which a review cannot ask on every version. So this goes by having done
         * it. */
        if (c->pod_source.known)
                doctor_note(d, "permission", HEALTH_OK, NULL, "It may list this node's pods.");
        else
                doctor_note(d, "permission", HEALTH_ERROR, USE_KUBELETS, "%s.", c->pod_source.error);
}

static void examine_kured(Doctor *d) {
        FOREACH(pod, d->site->facts.cluster.pods)
                if (pod->kind == POD_DAEMON_SET && matches(pod->name, "kured-* *-kured-*")) {
                        doctor_note(d, "kured", HEALTH_WARNING,
                                    "Keep it off GPU nodes and set FollowRebootRequired=yes; or give it "
                                    "--annotate-nodes, so that we wait for it.",
                                    "Pod %s/%s drains and reboots this node by itself, outside our slots.",
                                    pod->namespace, pod->name);
                        return;
                }
        if (d->site->facts.cluster.pod_source.known)
                doctor_note(d, "kured", HEALTH_OK, NULL, "It does not run on this node.");
}

void doctor_examine_cluster(Doctor *d) {
        const Facts *f = &d->site->facts;
        const ClusterFacts *c = &f->cluster;

        if (f->in_cluster == ANSWER_NO)
                doctor_note(d, "cluster", HEALTH_OK, NULL, "This is no Kubernetes node.");
        else if (!d->site->cluster)
                doctor_note(d, "cluster", HEALTH_UNKNOWN, "Run it as root, with a configuration that has no mistake.",
                            "The cluster was not checked.");
        else if (!c->node_source.known)
                doctor_note(d, "credentials", HEALTH_ERROR,
                            "Run it as root; see Kubeconfig= and NodeName= in gpu-lockstep.conf(5).", "%s.",
                            c->node_source.error);
        else if (!c->node)
                doctor_note(d, "credentials", HEALTH_ERROR, "If the Node has another name, set NodeName=.",
                            "The cluster has no Node %s.", c->node_name);
        else {
                doctor_note(d, "credentials", HEALTH_OK, NULL, "%s is accepted, for the Node %s.",
                            d->site->access.source.path, c->node_name);
                if (c->policy)
                        doctor_note(d, "enrolment", HEALTH_OK, NULL,
                                    "The cluster is enrolled, and this node is in the pool %s.", f->settings.pool);
                else
                        doctor_note(d, "enrolment", HEALTH_ERROR, ENROL,
                                    "The policy is not there or cannot be read, so this node only reports.");
                examine_permissions(d);
                examine_kured(d);
        }
}
