#include "core/guard.h"
#include "core/cordon.h"
#include "core/pods.h"
#include "core/slots.h"

static const char *cluster_objection(Arena *arena, const Facts *f, const Record *r) {
        const ClusterFacts *c = &f->cluster;
        const Source *sources[] = { &c->node_source, &c->slot_source, &c->pod_source };

        FOREACH_ELEMENT(source, sources)
                if (!(*source)->known)
                        return or_else((*source)->error, "the cluster could not be read");

        const Node *node = attempt_node(f, &r->attempt);
        if (!node)
                return "the Node is not the one that was drained";
        if (!slot_held(f, &r->attempt))
                return "the slot is gone";
        if (!node->unschedulable)
                return "the node is not cordoned";

        /* Budgets are no matter here: only whether a pod is left that should have gone. */
        Plan plan = { .remedy = REMEDY_RELOAD };
        Options options = r->repair.options;
        options.disable_eviction = true;
        pods_plan(arena, f, options, &plan);

        FOREACH(entry, plan.pods)
                if (entry->action != POD_KEEP && entry->turn != TURN_STUCK)
                        return arena_printf(arena, "pod %s is still here", pod_object(arena, entry->pod));
        return NULL;
}

const char *guard_objection(Arena *arena, const Facts *f, const Record *r) {
        const Diagnosis *diagnosis = f->diagnosis;
        Remedy remedy = r->attempt.order_remedy;

        if (diagnosis->remedy != remedy)
                return arena_printf(arena, "the verdict is now %s, with the remedy %s",
                                    name_of(&verdict_names, diagnosis->verdict),
                                    name_of(&remedy_names, diagnosis->remedy));
        if (remedy != REMEDY_REFRESH && f->driver->disk.signature_passes != ANSWER_YES)
                return "the kernel may refuse the module's signature";
        if (remedy != REMEDY_RELOAD)
                return NULL;

        if (!streq(diagnosis->versions.libraries, r->attempt.target))
                return arena_printf(arena, "the libraries are now %s", diagnosis->versions.libraries);
        if (f->usage->users.n > 0)
                return user_describe(arena, f->usage->users.items);
        if (driver_in_use(f->usage) != ANSWER_NO)
                return arena_printf(arena, "%s cannot be read", f->usage->unreadable.items[0]);
        if (f->usage->partitions.n > 0)
                return arena_printf(arena, "a reload would lose %s", f->usage->partitions.items[0]);

        if (r->attempt.node_uid)
                return cluster_objection(arena, f, r);
        return f->in_cluster == ANSWER_NO ? NULL : "this host may be a Kubernetes node, and was not drained";
}
