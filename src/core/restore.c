#include <inttypes.h>

#include "core/cordon.h"
#include "core/operands.h"
#include "core/pods.h"
#include "core/slots.h"
#include "core/steps.h"

#define TRIES 3
#define RECHECK (2 * USEC_PER_SEC)

/* Starts the units of this kind, the last stopped first. With `patient`, one that we stopped is tried for as long as
 * the state lasts. Any other that fails may have troubles of its own: it is passed over, and stays on the list. */
static bool start_units(Decision *d, UndoKind kind, bool patient) {
        Undos undos = d->next.undo;

        for (size_t i = undos.n; i-- > 0;) {
                const char *name = undos.items[i].target;
                const Outcome *outcome = facts_outcome(d->f, ACTION_START_UNIT, name);

                if (undos.items[i].kind != kind)
                        continue;
                if (outcome && outcome->status == STATUS_DONE)
                        undo_drop(d->arena, &d->next, kind, name);
                else if ((patient && !undos.items[i].previous) || !outcome || outcome->failures < TRIES) {
                        stay_for(d, (Action){ .type = ACTION_START_UNIT, .target = name },
                                 arena_printf(d->arena, "Starting %s", name));
                        return false;
                }
        }
        return true;
}

/* What keeps the driver from counting as whole, or NULL. */
static const char *flaw(Decision *d) {
        const DriverFacts *driver = d->f->driver;
        const Diagnosis *diagnosis = d->f->diagnosis;
        const Attempt *attempt = &d->next.attempt;
        uint64_t gpus = driver->smi.gpus;

        if (diagnosis->verdict != VERDICT_OK || (attempt->remedy == REMEDY_REFRESH && diagnosis->remedy != REMEDY_NONE))
                return diagnosis_explain(d->arena, diagnosis);

        if (!driver->smi.path)
                FOREACH(gpu, driver->gpus)
                        gpus += streq(gpu->driver, "nvidia") && !gpu->dead;
        if (gpus < attempt->gpus)
                return arena_printf(d->arena, "The driver shows %" PRIu64 " of %" PRIu64 " GPUs.", gpus, attempt->gpus);

        return driver->smi.fabric_pending ? "nvidia-smi does not show every GPU's fabric as ready." : NULL;
}

/* An initramfs that stays stale must not be rebuilt again and again until the timeout. */
static bool may_order_again(const Facts *f) {
        size_t n = 0;

        FOREACH(outcome, f->outcomes)
                n += outcome->type == ACTION_RUN_ORDER && outcome->status != STATUS_DEFERRED;
        return n < TRIES;
}

static State validate(Decision *d) {
        const Facts *f = d->f;
        Record *r = &d->next;

        if (!have_driver(d))
                return looking(d);

        /* Another package run is no fault of this driver's, however long it takes. */
        if (f->driver->transaction.sign) {
                r->entered = f->uptime;
                wake_at(d, f->uptime + MAX(f->settings.validate_timeout / 4, RECHECK));
                return stay(d, "%s", diagnosis_explain(d->arena, f->diagnosis));
        }

        Remedy remedy = f->diagnosis->remedy;
        if (remedy == REMEDY_RELOAD && !streq(f->diagnosis->versions.libraries, r->attempt.target)) {
                if (r->attempt.remedy != REMEDY_RELOAD)
                        return back_out(d, "The driver was upgraded again.");
                attempt_aim(d);
                return r->attempt.node_uid ? STATE_DRAINING : STATE_QUIESCING;
        }

        /* Services before CDI specs, which list their sockets. */
        if (f->driver->loaded && f->driver->device_nodes.n == 0 && !start_units(d, UNDO_SERVICE, true))
                return looking(d);

        const char *why = flaw(d);
        if (!why) {
                r->attempt.ending = RESULT_REPAIRED;
                r->attempt.target = f->driver->loaded;
                return STATE_RESTORING;
        }

        if (remedy == REMEDY_LOAD || remedy == REMEDY_REFRESH) {
                if (may_order_again(f) && rested(d) && !expired(d, f->settings.validate_timeout)) {
                        order_place(d, remedy);
                        return looking(d);
                }
                if (r->repair.setback)
                        why = arena_printf(d->arena, "%s %s.", why, r->repair.setback);
        }

        usec_t due = f->driver_seen + poll_interval(d, RECHECK);
        if (f->uptime >= due)
                want(d, (Action){ .type = ACTION_OBSERVE_DRIVER });
        else
                wake_at(d, due);
        return stay(d, "%s", why);
}

State step_validating(Decision *d) {
        Record *r = &d->next;
        usec_t timeout = d->f->settings.validate_timeout;

        r->attempt.taken_apart |= remedy_disturbs(r->attempt.remedy);
        /* Nothing was tried while the daemon was away. */
        r->entered = MAX(r->entered, d->f->started);

        if (r->attempt.order) {
                const Outcome *outcome = order_await(d);
                if (!outcome)
                        return looking(d);

                r->repair.setback = outcome->status == STATUS_DONE ? NULL : outcome->detail;
                r->repair.not_before = d->f->uptime + poll_interval(d, RECHECK);
        }

        State next = validate(d);
        if (next != STATE_VALIDATING || r->attempt.order || !d->reason || !expired(d, timeout))
                return next;

        return give_up(d, "Driver %s did not pass validation within ValidateTimeout=%s. %s", r->attempt.target,
                       timespan_format(d->arena, timeout), d->reason);
}

/* A pod that started during the mismatch sits in back-off, or idles after a failed start. Chosen once, so that the
 * replacements are left alone. */
static void plan_recreation(Decision *d) {
        Record *r = &d->next;

        FOREACH(pod, d->f->cluster.pods) {
                const char *operand = operand_label(pod);
                bool on_the_driver = operand || pod->device_plugin || pod->gpu_request;

                if (pod->kind != POD_DAEMON_SET || pod->mark || (operand && undo_find(r, UNDO_LABEL, operand)))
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
        if (node && ((repaired && !recreate_pods(d)) || !operands_restore(d) || (repaired && !node_is_back(d, node)) ||
                     !cordon_lift(d)))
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
        Strings units = {};

        FOREACH(undo, d->next.undo)
                if (undo->kind == UNDO_SERVICE || undo->kind == UNDO_UNIT)
                        APPEND(d->arena, units, undo->target);

        if (units.n == 0)
                return message;
        return arena_printf(d->arena, "%s Could not start again: %s.", message, strings_join(d->arena, units, ", "));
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
                r->undo = (Undos){};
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
        if (!start_units(d, UNDO_SERVICE, false) || !start_units(d, UNDO_UNIT, false))
                return looking(d);

        State next = done ? STATE_RESTORING : restore_node(d, &done);
        return done ? close_attempt(d) : next;
}

static State retry(Decision *d) {
        Record *r = &d->next;

        if (!have_driver(d))
                return looking(d);

        attempt_aim(d);
        r->attempt.cordon_seen = false;
        r->repair.retry = false;
        r->repair.setback = NULL;
        r->repair.not_before = 0;

        if (d->f->diagnosis->remedy != REMEDY_RELOAD)
                return STATE_VALIDATING;
        if (r->attempt.remedy == REMEDY_RELOAD)
                return r->attempt.node_uid ? STATE_DRAINING : STATE_QUIESCING;

        /* Nothing was cordoned for the attempt that failed, so a reload starts from the beginning. */
        r->attempt = (Attempt){};
        r->repair.requested = true;
        return STATE_WAITING;
}

State step_failed(Decision *d) {
        Record *r = &d->next;

        if (r->repair.retry)
                return retry(d);

        /* Only for the verdict's sake: nothing that the driver does ends this state. */
        have_driver(d);
        if (attempt_node(d->f, &r->attempt))
                cordon_ensure(d);

        return stay(d,
                    "%s Mend that and run lockstepctl retry, or give the host back as it is with lockstepctl cancel.",
                    r->repair.setback);
}
