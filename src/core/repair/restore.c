#include <inttypes.h>

#include "core/fleet/cordon.h"
#include "core/fleet/slots.h"
#include "core/plan/operands.h"
#include "core/plan/pods.h"
#include "core/repair/hooks.h"
#include "core/repair/steps.h"

#define TRIES 3

static bool driver_works(const Decision *d) {
        Result ending = d->next.attempt.ending;

        return d->next.state != STATE_RESTORING || ending == RESULT_REPAIRED || ending == RESULT_NOT_NEEDED;
}

static Action start_of(Decision *d, const Undo *undo) {
        Action action = { .type = undo->kind == UNDO_CONTAINER ? ACTION_START_CONTAINER : ACTION_START_UNIT,
                          .target = undo->target };

        if (undo->kind == UNDO_HOOKS)
                return (Action){ ACTION_RUN_HOOKS, undo->target, .arguments = hooks_environment(d, NULL) };

        if (undo->started)
                APPEND(d->arena, action.arguments, START_IF_FAILED);
        /* Validation is what shows that NVIDIA's own services work. */
        if (d->next.state != STATE_VALIDATING)
                APPEND(d->arena, action.arguments, START_AND_WATCH);
        return action;
}

static void note_started(Decision *d, Undo undo) {
        if (driver_works(d) || undo.kind == UNDO_SERVICE || undo.kind == UNDO_HOOKS) {
                undo_drop(d->arena, &d->next, undo.kind, undo.target);
                return;
        }

        /* A workload may take minutes to open the GPU, and die of the mismatch only then. */
        undo.started = true;
        undo_replace(d->arena, &d->next, undo);
}

bool start_again(Decision *d, UndoKind kind, bool patient) {
        Undos undos = d->next.undo;

        for (size_t i = undos.n; i-- > 0;) {
                const Undo *undo = undos.items + i;

                if (undo->kind != kind || (undo->started && !driver_works(d)))
                        continue;

                Action start = start_of(d, undo);
                const Outcome *outcome = facts_outcome(d->f, start.type, undo->target);
                if (outcome && outcome->status == STATUS_DONE)
                        note_started(d, *undo);
                else if ((patient && !undo->previous) || !outcome || outcome->failures < TRIES) {
                        /* Their variables come from it. */
                        if (kind == UNDO_HOOKS && !have_driver(d))
                                return false;

                        stay_for(d, start, arena_printf(d->arena, "Starting %s", undo_name(d->arena, undo)));
                        return false;
                }
        }
        return true;
}

bool start_leftovers(Decision *d) {
        static const UndoKind kinds[] = { UNDO_SERVICE, UNDO_UNIT, UNDO_CONTAINER };

        FOREACH_ELEMENT(kind, kinds)
                if (!start_again(d, *kind, false))
                        return false;
        return true;
}

/* A pod that started during the mismatch sits in back-off, or idles after a failed start. Chosen once, so that the
 * replacements are left alone. */
static void plan_recreation(Decision *d) {
        Record *r = &d->next;

        FOREACH(pod, d->f->cluster.pods) {
                const char *operand = operand_label(pod);
                bool on_the_driver = operand || pod->device_plugin || pod->gpu_request;

                if (pod->kind != POD_DAEMON_SET || pod_is_marked(pod, d->f->now) ||
                    (operand && undo_find(r, UNDO_LABEL, operand)))
                        continue;
                if (undo_find(r, UNDO_DAEMON_SET, pod->controller_uid) || (on_the_driver && pod->failing) ||
                    (pod->device_plugin && d->f->cluster.node->gpus < r->gpus_offered))
                        undo_add(d->arena, r, (Undo){ .kind = UNDO_POD, .target = pod->uid });
        }
        r->attempt.recreation_planned = true;
}

static bool recreate_pods(Decision *d) {
        bool done = true;

        if (!have_source(d, &d->f->cluster.pod_source))
                return false;
        if (!d->next.attempt.recreation_planned)
                plan_recreation(d);

        FOREACH(pod, d->f->cluster.pods) {
                const Outcome *outcome = facts_outcome(d->f, ACTION_EVICT, pod->uid);

                /* One that cannot be evicted restarts by itself in the end. */
                if (!undo_find(&d->next, UNDO_POD, pod->uid) || pod->terminating ||
                    (outcome && (outcome->status == STATUS_DONE || outcome->failures >= TRIES)))
                        continue;

                stay_for(d, (Action){ .type = ACTION_EVICT, .target = pod->uid, .pod = pod },
                         "Recreating the DaemonSets' pods that started on the old module");
                done = false;
        }
        return done;
}

static const char *device_plugin(Decision *d) {
        FOREACH(pod, d->f->cluster.pods)
                if (pod->device_plugin)
                        return arena_printf(d->arena, "the device plugin's pod %s", pod_object(d->arena, pod));
        return "the device plugin, which has no pod here";
}

static bool node_is_back(Decision *d, const Node *node) {
        /* After a reboot, Ready is a leftover until the kubelet has reported from this boot. */
        if (undo_last(&d->next, UNDO_CORDON) && !(node->ready && streq(node->boot_id, d->f->boot_id))) {
                stay(d, "Waiting for the kubelet to report the node Ready.");
                return false;
        }
        return true;
}

static State restore_node(Decision *d, bool *ret_done) {
        const Facts *f = d->f;
        Record *r = &d->next;
        bool repaired = r->attempt.ending == RESULT_REPAIRED;

        if (!have_node(d))
                return looking(d);

        /* What we did to another Node went with it. */
        const Node *node = attempt_node(f, &r->attempt);
        if (node && ((repaired && !recreate_pods(d)) || !operands_restore(d)))
                return looking(d);
        if (node && repaired && !partitions_are_back(d))
                return d->reason && expired(d, f->settings.validate_timeout) ?
                               give_up(d, "%s Look at the MIG manager.", d->reason) :
                               looking(d);
        if (node && ((repaired && !node_is_back(d, node)) || !cordon_lift(d)))
                return looking(d);

        if (node && repaired && node->gpus < r->gpus_offered) {
                const char *why = arena_printf(d->arena, "The node offers %" PRIu64 " of its %" PRIu64 " GPUs",
                                               node->gpus, r->gpus_offered);

                if (expired(d, f->settings.validate_timeout))
                        return give_up(d, "%s, although the driver works. Look at %s.", why, device_plugin(d));
                return stay(d, "%s. Waiting for the device plugin.", why);
        }

        *ret_done = slot_release(d);
        return looking(d);
}

static const char *with_leftovers(Decision *d, const char *message) {
        Strings names = {};

        FOREACH(undo, d->next.undo)
                if (undo_name(d->arena, undo) && (!undo->started || driver_works(d)))
                        APPEND(d->arena, names, undo_name(d->arena, undo));
        if (names.n == 0)
                return message;

        const char *leftovers =
                arena_printf(d->arena, "Could not start again: %s.%s", strings_join(d->arena, names, ", "),
                             driver_works(d) ? "" : " That is tried again once the driver works.");

        /* A message that ends in a command stays last. */
        if (endswith(message, "."))
                return arena_printf(d->arena, "%s %s", message, leftovers);
        return arena_printf(d->arena, "%s %s", leftovers, message);
}

void close_leftovers(Decision *d) {
        if (d->next.undo.n == 0)
                return;

        d->next.repair.id = d->f->fresh_id;
        finish(d, RESULT_NOT_NEEDED, with_leftovers(d, "The driver works."));
        d->next.undo = (Undos){};
}

static State close_attempt(Decision *d) {
        Record *r = &d->next;
        const Attempt *attempt = &r->attempt;
        const char *message = r->repair.setback;

        if (attempt->ending == RESULT_REPAIRED && attempt->from && !streq(attempt->from, attempt->target))
                message =
                        arena_printf(d->arena, "Driver %s has replaced %s, and works.", attempt->target, attempt->from);
        else if (attempt->ending == RESULT_REPAIRED)
                message = arena_printf(d->arena, "Driver %s works.", attempt->target);
        message = with_leftovers(d, message);

        if (attempt->ending != RESULT_BACKED_OUT) {
                /* What we stopped may need the new module. It stays listed until the driver works. */
                for (UndoKind kind = 0; kind < undo_kind_names.n; kind++)
                        if (driver_works(d) || (kind != UNDO_SERVICE && kind != UNDO_UNIT && kind != UNDO_CONTAINER))
                                undo_drop(d->arena, r, kind, NULL);
                if (attempt->ending == RESULT_REPAIRED)
                        r->attempts = 0;
                return finish(d, attempt->ending, message);
        }

        /* A new nvidia-persistenced cannot start on the old module. It stays listed for the attempt that succeeds. */
        for (UndoKind kind = UNDO_CORDON; kind <= UNDO_POD; kind++)
                if (kind != UNDO_SERVICE && kind != UNDO_UNIT)
                        undo_drop(d->arena, r, kind, NULL);

        conclude(d, RESULT_BACKED_OUT, message);
        r->attempt = (Attempt){};
        r->repair.not_before = d->f->uptime + back_off(++r->repair.setbacks, USEC_PER_MINUTE, USEC_PER_HOUR);
        return STATE_WAITING;
}

State step_restoring(Decision *d) {
        bool done = !d->next.attempt.node_uid;

        /* The host first: it needs no API server. */
        if (!start_leftovers(d) || !start_again(d, UNDO_HOOKS, false))
                return looking(d);

        if (done && d->next.fenced && d->next.fence_lifted)
                return stay(d, "Lifting the cordon of Fence=, which takes the API server.");

        State next = done ? STATE_RESTORING : restore_node(d, &done);
        if (!done)
                return next;

        /* The Node is the fence's again, and a cancel ends only when that is lifted too. */
        if (d->next.fenced && d->next.fence_lifted && TAKE_PTR(d->next.attempt.node_uid)) {
                wake_at(d, d->f->uptime);
                return looking(d);
        }
        return close_attempt(d);
}
