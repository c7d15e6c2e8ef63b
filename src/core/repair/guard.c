#include "core/repair/guard.h"
#include "core/diagnose/findings.h"
#include "core/fleet/cordon.h"
#include "core/fleet/slots.h"
#include "core/plan/pods.h"
#include "core/repair/rejection.h"

static const char *cluster_objection(Arena *arena, const Facts *f, const Record *r) {
        const ClusterFacts *c = &f->cluster;
        const Source *sources[] = { &c->node_source, &c->policy_source, &c->slot_source, &c->pod_source };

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
        Plan plan = { .remedy = r->attempt.remedy };
        Options options = r->repair.options;
        options.disable_eviction = true;
        pods_plan(arena, f, options, &plan);

        FOREACH(entry, plan.pods)
                if (entry->action != POD_KEEP && entry->turn != TURN_STUCK &&
                    (entry->turn != TURN_LAST || r->attempt.task != OPERATION_UPGRADE))
                        return arena_printf(arena, "pod %s is still here", pod_object(arena, entry->pod));
        return NULL;
}

static const char *changed(Arena *arena, const Diagnosis *diagnosis) {
        return arena_printf(arena, "the verdict is now %s, with the remedy %s",
                            name_of(&verdict_names, diagnosis->verdict), name_of(&remedy_names, diagnosis->remedy));
}

static const char *reboot_objection(Arena *arena, const Facts *f, const Record *r) {
        Goal goal = goal_for(arena, f, r);

        if (goal.remedy != REMEDY_REBOOT)
                return changed(arena, f->diagnosis);
        if (initramfs_is_stale(f->driver))
                return "the initramfs is stale";

        Plan plan = plan_make(arena, f, REMEDY_REBOOT, goal.options);
        const Blocker *blocker = plan_blocker(&plan, f->settings.error ? BLOCKER_WINDOW " reboot-spent driver-*" :
                                                                         BLOCKER_WINDOW " reboot-* driver-*");
        return blocker ? arena_strndup(arena, blocker->message,
                                       strlen(blocker->message) - endswith(blocker->message, ".")) :
                         NULL;
}

static const char *driver_objection(Arena *arena, const Facts *f, const Record *r) {
        static const Remedy remedies[] = {
                [OPERATION_REFRESH] = REMEDY_REFRESH, [OPERATION_LOAD] = REMEDY_LOAD, [OPERATION_RELOAD] = REMEDY_RELOAD
        };
        const Diagnosis *diagnosis = f->diagnosis;
        const Pending *pending = &f->driver->pending;
        OperationType task = r->attempt.task;

        if (diagnosis->verdict == VERDICT_UNKNOWN ||
            (task <= OPERATION_RELOAD && diagnosis->remedy != remedies[task]) ||
            (task == OPERATION_UPGRADE && diagnosis->verdict != VERDICT_OK))
                return changed(arena, diagnosis);
        if ((task == OPERATION_LOAD || task == OPERATION_RELOAD) && f->driver->disk.signature_passes != ANSWER_YES)
                return "the kernel may refuse the module's signature";
        if ((task == OPERATION_RELOAD || task == OPERATION_REBOOT) &&
            !streq(diagnosis->versions.libraries, r->attempt.target))
                return arena_printf(arena, "the libraries are now %s", diagnosis->versions.libraries);
        if (task == OPERATION_UPGRADE && (pending->objection || !streq(pending->version, r->attempt.target)))
                return "other packages are pending now";
        if (task == OPERATION_UPGRADE && rejection_of_pending(r, f->driver))
                return arena_printf(arena, "driver %s has been rejected", pending->version);
        return task == OPERATION_REBOOT ? reboot_objection(arena, f, r) : NULL;
}

bool guard_needs_users(const Attempt *attempt) {
        return attempt->task == OPERATION_RELOAD || attempt->task == OPERATION_REBOOT ||
               (attempt->task == OPERATION_UPGRADE && remedy_disturbs(attempt->remedy));
}

const char *guard_objection(Arena *arena, const Facts *f, const Record *r) {
        const char *objection = driver_objection(arena, f, r);

        if (objection || !guard_needs_users(&r->attempt))
                return objection;

        const User *user = user_in_the_way(f, r->attempt.task);
        if (user)
                return user_describe(arena, user);
        if (f->usage->unreadable.n > 0)
                return arena_printf(arena, "%s cannot be read", f->usage->unreadable.items[0]);
        FOREACH(module, f->usage->modules)
                if (module->load_objection && r->attempt.remedy == REMEDY_RELOAD)
                        return arena_printf(arena, "the module %s could not be loaded again", module->name);
        if (f->usage->partitions.n > 0 && r->attempt.partitions == 0 && !r->repair.options.reboot)
                return arena_printf(arena, "%s would be lost", f->usage->partitions.items[0].name);

        if (r->attempt.node_uid)
                return cluster_objection(arena, f, r);
        return f->in_cluster == ANSWER_NO ? NULL : "this host may be a Kubernetes node, and was not drained";
}
