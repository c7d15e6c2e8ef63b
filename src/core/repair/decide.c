#include "core/repair/decide.h"
#include "core/fleet/cordon.h"
#include "core/fleet/fence.h"
#include "core/fleet/publish.h"
#include "core/fleet/slots.h"
#include "core/repair/gate.h"
#include "core/repair/rejection.h"
#include "core/repair/request.h"
#include "core/repair/statistics.h"
#include "core/repair/steps.h"

#define SAVE_RETRY (5 * USEC_PER_SEC)
#define FIRST_RECHECK (5 * USEC_PER_SEC)
#define LONGEST_RECHECK (10 * USEC_PER_MINUTE)

static State (*const steps[])(Decision *d) = {
        [STATE_IDLE] = step_idle,           [STATE_WAITING] = step_waiting,     [STATE_DRAINING] = step_draining,
        [STATE_QUIESCING] = step_quiescing, [STATE_RELOADING] = step_reloading, [STATE_VALIDATING] = step_validating,
        [STATE_RESTORING] = step_restoring, [STATE_FAILED] = step_failed,       [STATE_UPGRADING] = step_upgrading,
        [STATE_REBOOTING] = step_rebooting,
};

static void notice_boot(Decision *d) {
        Record *r = &d->next;

        if (streq(r->boot_id, d->f->boot_id))
                return;

        /* Whoever made it, this is the reboot that was wanted. */
        if (r->boot_id)
                r->repair.options.reboot = r->repair.pinned = false;

        /* Uptimes of another boot mean nothing, and an order has died with it. The steps find out the rest. */
        r->boot_id = d->f->boot_id;
        r->entered = d->f->uptime;
        r->repair.not_before = 0;
        r->attempt.order = NULL;
}

static void notice_pause_end(Decision *d) {
        Record *r = &d->next;

        if (!r->paused || r->paused_until == 0)
                return;

        if (d->f->now < r->paused_until)
                wake_on(d, r->paused_until);
        else
                request_apply(d->arena, r, &(Request){ .verb = VERB_RESUME }, NULL, &(Error){});
}

static const char *answer_request(Decision *d, const char *text) {
        Strings armed = options_list(d->arena, d->next.repair.options);
        Request request;
        Error error;

        if (request_parse(text, &request, &error) < 0 ||
            request_apply(d->arena, &d->next, &request, d->f->fresh_id, &error) < 0)
                return arena_printf(d->arena, "refused. %s", error.message);

        const char *inheritance = request_inheritance(d->arena, &request, armed);
        return inheritance ? arena_printf(d->arena, "taken. %s", inheritance) : "taken.";
}

static void take_request(Decision *d) {
        const Node *node = d->f->cluster.node;

        if (!node)
                return;

        /* Remembered until it is gone, so that a failed removal does not repeat it. */
        const char *text = label_get(node->annotations, ANNOTATION_REQUEST);
        if (text && !streq(text, d->next.request_taken))
                d->notice =
                        arena_printf(d->arena, "The request \"%s\" on the Node was %s", text, answer_request(d, text));
        d->next.request_taken = text;
}

/* The annotation stays until the record that took it is on disk, so that a restart cannot lose the request. */
static void remove_request(Decision *d, const Record *before) {
        if (!d->f->cluster.node || !d->next.request_taken)
                return;

        if (!streq(d->next.request_taken, before->request_taken))
                wake_at(d, d->f->uptime);
        else if (!d->f->record_unsaved)
                edit_annotation(d, ANNOTATION_REQUEST, NULL);
}

static void notice_driver(Decision *d) {
        const Facts *f = d->f;

        if (!f->driver)
                return;

        rejection_note_installed(d->arena, &d->next, f->diagnosis);
        if (f->diagnosis->verdict == VERDICT_OK && f->driver->smi.path && !d->next.attempt.id)
                d->next.gpus_working = driver_working_gpus(f->driver);
}

/* A timeout of nvidia-smi or a failed read may pass by itself, and no event would say so. */
static bool verdict_may_pass(const Facts *f) {
        if (f->diagnosis->verdict == VERDICT_UNKNOWN)
                return !f->driver->transaction.sign;
        return f->driver->smi.failure && !driver_incoming_version(f->driver);
}

static void recheck_driver(Decision *d) {
        const Facts *f = d->f;
        Memo *memo = &d->next.memo;

        if (!f->driver || d->next.attempt.order)
                return;
        if (!verdict_may_pass(f)) {
                memo->doubt_since = 0;
                return;
        }

        if (memo->doubt_since == 0)
                memo->doubt_since = f->driver_seen;

        /* As long again as it has lasted. */
        usec_t pause = MIN(MAX(f->driver_seen - memo->doubt_since, FIRST_RECHECK), LONGEST_RECHECK);
        if (reached(d, f->driver_seen + pause))
                want(d, (Action){ .type = ACTION_PROBE_DRIVER });
}

static State cancel(Decision *d, const char *cause) {
        Record *r = &d->next;

        request_apply(d->arena, r, &(Request){ .verb = VERB_PAUSE, .reason = cause }, NULL, &(Error){});
        r->repair.cancel = r->repair.retry = false;
        r->repair.setback = arena_printf(
                d->arena, "The repair has ended, since %s. Repairs are paused on this host until: lockstepctl resume",
                cause);
        r->fence_lifted = true;
        r->attempt.ending = RESULT_CANCELLED;
        return STATE_RESTORING;
}

static State step(Decision *d) {
        Record *r = &d->next;
        const Node *node = attempt_node(d->f, &r->attempt);

        /* An order runs to its end: half a reload is worse than either side of it. */
        if (r->attempt.order)
                return steps[r->state](d);

        if (r->attempt.lost && !attempt_recover(d)) {
                const char *error = or_else(d->f->cluster.node_source.error, d->f->cluster.slot_source.error);

                have_driver(d);
                return stay(d, "%s The Node's marks will show what to undo, once the cluster can be read%s%s.",
                            r->repair.setback, error ? ": " : "", or_else(error, ""));
        }

        if (r->repair.cancel)
                return cancel(d, "it was cancelled");
        if (node && r->attempt.cordon_seen && !node->unschedulable && r->state >= STATE_DRAINING &&
            r->state <= STATE_REBOOTING && !reboot_has_happened(d))
                return r->attempt.taken_apart ? give_up(d, "Somebody uncordoned the node.") :
                                                cancel(d, "somebody uncordoned the node");

        return steps[r->state](d);
}

Decision decide(Arena *arena, const Facts *f, const Record *record) {
        Decision d = { .arena = arena, .f = f, .next = *record };

        notice_boot(&d);
        notice_pause_end(&d);
        take_request(&d);
        notice_driver(&d);

        State next = step(&d);
        if (next != record->state) {
                statistics_leave_state(&d, record);
                d.next.memo = (Memo){};
                d.next.attempt.lingering = false;
                d.next.state = next;
                d.next.since = f->now;
                d.next.entered = f->uptime;
                return (Decision){ .arena = arena, .f = f, .next = d.next, .notice = d.notice };
        }

        /* The cluster is found through the kubelet, and a step may wait for it without looking at the host. */
        if (!f->kubelet_sought && !d.next.attempt.order)
                want(&d, (Action){ .type = ACTION_PROBE_DRIVER });

        /* So that the next opening, which status shows, is never one that has passed. */
        if (calendar_is_set(&f->settings.calendar))
                wake_on(&d, calendar_next_edge(&f->settings.calendar, f->zone, f->now));
        FOREACH(pod, f->cluster.pods)
                if (pod->mark_ends > f->now)
                        wake_on(&d, pod->mark_ends);

        remove_request(&d, record);
        recheck_driver(&d);
        fence_tend(&d);
        hold_tend(&d);
        gate_tend(&d);
        slots_tend(&d);
        publish(&d);
        return d;
}

Decision reconcile(Arena *arena, const Facts *f, const Record *record, const Effects *effects) {
        Decision d = decide(arena, f, record);
        bool held_back = false;

        /* With a full disk nothing new is begun, but looking and undoing go on. */
        int r = effects->save(&d.next, effects->userdata);

        /* An order that is not on disk was never given. Left in the record, it would keep a cancel waiting for its end.
         */
        if (r < 0 && d.next.attempt.order && !streq(d.next.attempt.order, record->attempt.order)) {
                d.next.attempt.order = NULL;
                effects->save(&d.next, effects->userdata);
        }

        FOREACH(action, d.actions)
                if (r >= 0 || !action->needs_record)
                        effects->act(action, effects->userdata);
                else
                        held_back = true;

        if (r < 0)
                wake_at(&d, f->uptime + SAVE_RETRY);
        else if (f->record_unsaved)
                wake_at(&d, f->uptime);
        if (held_back)
                stay(&d, "Cannot save the record: %s. Nothing is changed until it can be.", strerror(-r));
        return d;
}
