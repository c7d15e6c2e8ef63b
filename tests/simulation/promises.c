/* The promises of docs/architecture.md, checked against what is so and not against what a daemon believes. */

#include <inttypes.h>
#include <stdio.h>

#include "core/repair/explain.h"
#include "core/upgrade/rejection.h"
#include "core/upgrade/upgrade.h"
#include "fleet.h"

/* No fact is newer than its probe. */
#define NOTICE_TIME SECONDS(3)

void promise(const Machine *m, bool kept, int number, const char *format, ...) {
        va_list arguments;

        if (kept)
                return;

        va_start(arguments, format);
        printf("Seed %" PRIu64 ": promise %d is broken on %s: %s\n", m->fleet->seed, number, m->name,
               arena_vprintf(m->fleet->arena, format, arguments));
        va_end(arguments);
        fflush(stdout);
        _exit(EXIT_FAILURE);
}

static bool has_lasted(const Machine *m, usec_t since) {
        return since > 0 && since + NOTICE_TIME < m->fleet->now;
}

bool holds_slot(const Machine *m) {
        return api_slot_of(m) || slurm_slot_of(m) || m->holds_lock;
}

bool is_overtaking(const Machine *m) {
        return fleet_overtakes(&m->on_disk.attempt.fleet);
}

/* A lock has no place for a rejection, so it is what keeps that driver from the others. */
static bool has_to_keep_slot(const Machine *m, const Record *r) {
        return m->fleet->kind == FLEET_LOCK && record_has_left_bad_driver(r);
}

bool is_giving_slot_back(const Machine *m) {
        const Record *r = &m->on_disk;

        return r->state == STATE_RESTORING && !r->attempt.fleet.slurm.drains && !has_to_keep_slot(m, r);
}

static bool is_cordoned_for_repair(const Machine *m) {
        const char *mark = m->node ? label_get(m->node->annotations, ANNOTATION_CORDON) : NULL;

        if (m->on_disk.attempt.fleet.needs_no_slot)
                return false;
        return mark && m->node->unschedulable && !matches(mark, CORDON_FENCE " " CORDON_HOLD) && !m->released;
}

static void check_disturbance(Machine *m, const Action *action) {
        const Record *r = &m->daemon.record;

        promise(m, !has_lasted(m, m->stranger_since), 2,
                "it disturbs others while a user is there that it cannot remove");
        promise(m, !has_lasted(m, m->unloadable_since) || attempt_will_install(&r->attempt) || rollback_is_to_kept(r),
                2, "it disturbs others for a module that will not load");
        promise(m, !has_lasted(m, m->transaction_since) && !has_lasted(m, m->blind_since), 3,
                "it disturbs others on facts that it could not read");

        if (action->type == ACTION_STOP_UNIT) {
                UndoKind kind = streq(action->target, SLURM_UNIT) ? UNDO_UNIT : UNDO_SERVICE;

                promise(m, undo_find(&m->on_disk, kind, action->target), 4, "it stops a unit before that is on disk");
                return;
        }

        promise(m, !action->pod->runs_to_completion || action->pod->failing, 2, "it evicts a running job");
        promise(m,
                action->pod->gpu_request || action->pod->kind == POD_DAEMON_SET || r->attempt.remedy == REMEDY_REBOOT,
                2, "it evicts a pod that does not use the driver");
        promise(m, !action->pod->endless || m->fleet->settings.evict_pods.n > 0, 2, "it evicts an endless pod unasked");
        if (is_overtaking(m) && r->attempt.stage != STAGE_COMMITTED)
                promise(m, action->pod->kind == POD_DAEMON_SET || action->pod->failing, 5,
                        "it overtakes, and evicts pod %s", action->pod->name);
        promise(m, m->on_disk.attempt.counted_for, 5, "it evicts before the attempt is counted on disk");

        if (action->pod->tolerates_cordon) {
                bool is_listed = strings_contain(m->on_disk.attempt.fleet.node.returning.pods, action->pod->uid);

                promise(m, is_listed, 5, "it evicts a pod that will come back before that is on disk");
                promise(m, m->on_disk.attempt.fleet.node.returning.pods.n == 1, 5, "it evicts the pod that came back");
        }

        if (!streq(m->counted_target, r->attempt.target))
                m->evicting_attempts = 0;
        m->counted_target = r->attempt.target;
        m->evicting_attempts += !streq(TAKE(m->evicting_attempt, r->attempt.id), r->attempt.id);
        promise(m, m->evicting_attempts <= 3, 5, "a fourth attempt evicts");
}

static void check_relief(const Machine *m, const Pod *pod) {
        promise(m, pod->failing && streq(label_get(pod->labels, "app"), "api"), 2,
                "it evicts pod %s before the repair can begin", pod->name);
        m->fleet->totals->reliefs++;
}

/* Only the replacement of a pod that tolerates the cordon may, and not the pod that was there first. */
static bool may_go_down(const Machine *m, const Pod *pod) {
        /* An earlier repair's eviction may have ended that one, while the daemon's list still showed it. */
        if (pod->tolerates_cordon)
                return m->operator_is_replacement ||
                       strings_contain(m->on_disk.attempt.fleet.node.returning.pods, m->ended_operator);
        return pod->failing || pod->kind == POD_DAEMON_SET;
}

static bool gives_up_slot(const Machine *m, const Action *action) {
        SlurmCall call;

        if (action->type == ACTION_CALL_LOCK)
                return streq(action->target, LOCK_FREE);
        if (action->type != ACTION_CALL_SLURM || slurm_call_from_words(action->arguments, &call) < 0)
                return false;

        return call.verb == SLURM_UNRESERVE && streq(call.operand, m->daemon.record.attempt.fleet.slurm.slot);
}

/* A request that comes late is excused when it arrives, so one that is wrong has to be caught when it is sent. */
static void check_giving_up(Machine *m) {
        const Record *r = &m->daemon.record;

        if (!r->attempt.fleet.locked && !r->attempt.fleet.slurm.slot)
                return;

        promise(m, r->state == STATE_RESTORING, 1, "it gives up its slot in the middle of a repair");
        promise(m, !has_to_keep_slot(m, r), 8, "it asks to give up its slot after a rollback");
        if (r->attempt.fleet.slurm.slot && record_has_left_bad_driver(r))
                promise(m, !rejection_find_untold(r), 8, "it gives up its slot before the fleet has its rejection");
}

void promises_on_action(Machine *m, const Action *action) {
        if (gives_up_slot(m, action))
                check_giving_up(m);
        if (action->type == ACTION_EVICT && m->daemon.record.state == STATE_RESTORING)
                promise(m, action->pod->kind == POD_DAEMON_SET, 4, "it recreates a pod that is no DaemonSet's");
        else if (action->type == ACTION_EVICT && m->daemon.record.state == STATE_WAITING)
                check_relief(m, action->pod);
        else if (action->type == ACTION_EVICT || action->type == ACTION_STOP_UNIT)
                check_disturbance(m, action);
        if (action->type == ACTION_RUN_HOOKS && streq(action->target, "drain"))
                promise(m, undo_last(&m->on_disk, UNDO_HOOKS), 4, "it runs the drain hooks before that is on disk");
        if (action->type == ACTION_CALL_SLURM)
                slurm_promises_on_call(m, (SlurmVerb) value_of(&slurm_verb_names, action->arguments.items[0]));
        if (action->type == ACTION_CALL_LOCK && streq(action->target, LOCK_TAKE))
                promise(m, m->on_disk.fleet.lock.url, 4, "it asks for the lock before that is on disk");
        if (action->type == ACTION_START_UNIT && !streq(action->target, SLURM_UNIT))
                promise(m, !m->service_stopped_by_hand, 4, "it starts a unit that a person stopped");
        if (action->patch.unschedulable == ANSWER_YES)
                promise(m, undo_last(&m->on_disk, UNDO_CORDON) || m->on_disk.fleet.fenced, 4,
                        "it cordons before that is on disk");
}

static void check_beginning(Machine *m, const Record *after) {
        const char *failure = m->failure_before_slot;

        /* What it has heard of its slot may be a minute old, but it has to hear again before it changes anything. */
        m->released = !holds_slot(m);
        if (after->attempt.fleet.slurm.slot && m->fleet->settings.halt_after_failures == 1)
                FOREACH(note, m->fleet->reservations)
                        promise(m, !streq(note->name, failure), 5, "it begins although the rollout had halted");
}

static void check_slots_elsewhere(Machine *m, const Record *before, const Record *after) {
        bool ends = before->state == STATE_RESTORING && after->state == STATE_IDLE;

        if (before->state == STATE_WAITING && remedy_disturbs(after->attempt.remedy) && after->attempt.id)
                check_beginning(m, after);
        if (ends && has_to_keep_slot(m, before) && remedy_disturbs(before->attempt.remedy) &&
            !before->attempt.fleet.needs_no_slot)
                promise(m, holds_slot(m) || m->released, 8, "it gives up its slot after a rollback");
}

void promises_on_save(Machine *m, const Record *before, const Record *after, bool on_disk) {
        bool passes = after->state == STATE_RESTORING && result_is_validated(after->attempt.result) &&
                      before->state != STATE_RESTORING;

        if (passes)
                promise(m, before->state == STATE_VALIDATING && m->probed_healthy, 6,
                        "a driver that does not work passes");
        if (before->attempt.install.to && !after->attempt.install.to && after->state == STATE_UPGRADING)
                promise(m,
                        !streq(m->installed, before->attempt.install.to) ||
                                !streq(m->previous, before->attempt.install.from),
                        8, "it forgets that it has begun to install %s", m->installed);
        if (after->attempt.fleet.needs_no_slot && !before->attempt.fleet.needs_no_slot) {
                const Rejection *rejection = rejection_find(after, or_else(m->probed_loaded, after->installed));

                promise(m, rejection && rejection->has_failed && m->fleet->settings.fence != ANSWER_NO, 5,
                        "it begins with no slot, although its driver has not failed");
        }
        if (after->attempt.fleet.waits && after->attempt.stage != STAGE_COMMITTED)
                promise(m, !fleet_overtakes(&after->attempt.fleet), 5, "it overtakes, and waits for a job");

        m->slurm.is_due_to_heal |= passes;
        if (m->fleet->kind != FLEET_KUBERNETES)
                check_slots_elsewhere(m, before, after);
        if (passes || (after->state == STATE_IDLE && host_is_healthy(m)))
                m->evicting_attempts = 0;

        if (after->state == STATE_IDLE && on_disk)
                m->operator_is_replacement = false;
        m->fleet->totals->failures += after->state == STATE_FAILED && before->state != STATE_FAILED;
        if (before->state == STATE_FAILED && after->state != STATE_FAILED)
                promise(m, m->may_leave_failed, 6, "it leaves failed with nobody asking");
        if (before->state == STATE_FAILED && after->state == STATE_DRAINING)
                promise(m, !after->paused, 1, "it drains a host that is paused");
        if (on_disk && !after->repair.retry && !after->repair.cancel)
                m->may_leave_failed = false;
}

void promises_on_advice(const Machine *m, const Decision *d) {
        bool offers_rollback = strstr(reason_of(d), "lockstepctl rollback");

        if (offers_rollback && d->f->driver && d->f->diagnosis->verdict != VERDICT_UNKNOWN)
                promise(m,
                        driver_find_saved(d->f->driver, d->next.way_back) ||
                                !kept_driver_blocker(d->arena, d->f, d->next.kept_way_back),
                        10, "it advises a rollback to a driver that is neither saved nor kept");
}

static void check_limit(const Machine *m) {
        const Fleet *f = m->fleet;
        uint64_t cordoned = 1;

        if (m->released || m->on_disk.attempt.fleet.needs_no_slot)
                return;

        /* A lowered limit binds only the slots that were made after it. So does a node that is moved into the pool. */
        FOREACH(other, f->machines)
                cordoned += other != m && is_cordoned_for_repair(other) && streq(other->pool, m->pool) &&
                            other->slot_number < m->slot_number && other->moved_number < m->slot_number &&
                            !is_overtaking(other);
        promise(m, api_slot_of(m), 5, "it cordons without a slot");
        promise(m, cordoned <= m->slot_allowed || is_overtaking(m), 5,
                "%" PRIu64 " nodes are cordoned, and %" PRIu64 " may be", cordoned, m->slot_allowed);

        FOREACH(slot, f->slots)
                promise(m, !streq(slot->uid, m->failure_before_slot) || f->settings.halt_after_failures > 1, 5,
                        "it begins although the rollout had halted");
}

void promises_on_patch(Machine *m, const NodePatch *patch) {
        const char *mark = label_get(patch->annotations, ANNOTATION_CORDON);

        if (mark && !matches(mark, CORDON_FENCE " " CORDON_HOLD))
                check_limit(m);
        if (streq(mark, CORDON_FENCE))
                promise(m, m->fleet->settings.fence != ANSWER_NO, 5, "it fences although Fence=no");
        if (patch->unschedulable == ANSWER_NO && m->node->unschedulable)
                promise(m, !m->administrators_cordon && !label_get(m->node->labels, LABEL_HOLD), 4,
                        "it lifts a cordon that is a person's, or held");

        FOREACH(label, patch->labels)
                promise(m, !streq(label->key, OPERAND) || !m->operand_off, 4, "it changes a label that is false");
}

static bool is_changing_driver(const Machine *m) {
        const Record *r = &m->on_disk;

        if (!m->changing_attempt || !streq(r->attempt.id, m->changing_attempt) || m->released || !holds_slot(m))
                return false;
        return r->state != STATE_RESTORING;
}

/* With those that overtake, more nodes may be closed than the limit allows. No more may change their driver. */
static void check_changes(Machine *m) {
        Fleet *f = m->fleet;
        uint64_t allowed = MAX(limit_for(f->highest_limit, f->machines.n), limit_for(f->highest_share, f->machines.n));
        uint64_t changing = 1;

        if (m->released || m->on_disk.attempt.stage == STAGE_COMMITTED)
                return;

        f->totals->overtakes += is_overtaking(m);
        m->changing_attempt = m->on_disk.attempt.id;
        rollout_promises_on_change(m);

        FOREACH(other, f->machines)
                changing += other != m && is_changing_driver(other) && streq(other->pool, m->pool) &&
                            other->moved_number == 0;
        promise(m, changing <= allowed || m->moved_number > 0, 5,
                "%" PRIu64 " nodes change their driver, and %" PRIu64 " may", changing, allowed);
}

static void check_host_is_closed(Machine *m, OperationType type) {
        const Fleet *f = m->fleet;

        /* With slurmd stopped, no job can start, whatever has happened in Slurm since. */
        if (slurm_lacks_slurmd(m)) {
                promise(m, m->slurm.jobs.n == 0, 1, "it has stopped slurmd under a job");
                promise(m, holds_slot(m) || m->released || m->on_disk.attempt.fleet.needs_no_slot, 1,
                        "it changes the driver with no slot");
                return;
        }

        if (f->kind == FLEET_KUBERNETES || f->has_slurm)
                promise(m, !f->api_down, 3, "it changes the driver on facts that it could not read");

        if (f->kind == FLEET_KUBERNETES)
                promise(m, m->node && m->node->unschedulable, 1, "it changes the driver with no cordon");

        if (m->on_disk.attempt.fleet.needs_no_slot)
                promise(m, record_has_rollback(&m->on_disk) || m->on_disk.attempt.stage == STAGE_COMMITTED, 5,
                        "it upgrades with no slot");
        else if (f->kind == FLEET_KUBERNETES)
                promise(m, api_slot_of(m), 1, "it changes the driver with no slot");
        else if (f->kind == FLEET_LOCK)
                promise(m, m->holds_lock || m->released, 1, "it changes the driver without the lock");
        else if (f->has_slurm)
                promise(m, slurm_slot_of(m), 1, "it changes the driver with no slot");

        if (f->kind != FLEET_LOCK && !m->on_disk.attempt.fleet.needs_no_slot)
                check_changes(m);
        slurm_promises_on_change(m, type);
}

static void check_not_rejected(const Machine *m) {
        bool is_retry = streq(m->on_disk.repair.blamed, m->installed);

        if (rollback_is_to_kept(&m->on_disk)) {
                promise(m, strings_contain(m->loadable, m->on_disk.rollback.to), 2,
                        "it unloads for a driver that is not kept");
                promise(m, !rejection_find(&m->on_disk, m->on_disk.rollback.to), 8,
                        "it goes back to a rejected driver");
                return;
        }
        if (streq(m->loaded, m->installed) || is_retry)
                return;

        promise(m, !strings_contain(m->failed_here, m->installed), 8, "it loads %s, which it went back from",
                m->installed);
        promise(m, !rejection_find(&m->on_disk, m->installed), 8, "it loads the rejected driver %s", m->installed);
}

void promises_on_change(Machine *m, OperationType type) {
        const Settings *settings = &m->fleet->settings;
        /* A DaemonSet's pod would come straight back onto a driver that works. */
        size_t agents = type != OPERATION_RELOAD && m->on_driver[EXPORTER];

        promise(m, m->transaction_since == 0, 3, "it changes the driver in the middle of a package run");
        if (type == OPERATION_UPGRADE && m->rejected)
                promise(m, !streq(m->published, m->rejected), 8, "it installs driver %s again", m->rejected);
        if (type == OPERATION_UPGRADE)
                rollout_promises_on_install(m);
        if (type == OPERATION_ROLLBACK)
                promise(m, !rejection_find(&m->on_disk, m->on_disk.rollback.to), 8,
                        "it goes back to a rejected driver");
        if (type == OPERATION_LOAD || type == OPERATION_RELOAD || type == OPERATION_REBOOT)
                check_not_rejected(m);
        if (type == OPERATION_LOAD || type == OPERATION_REFRESH)
                return;

        if (type == OPERATION_UPGRADE && !remedy_disturbs(m->on_disk.attempt.remedy)) {
                promise(m, streq(m->published, m->loaded) || strings_contain(m->kept, m->loaded), 1,
                        "it installs with no drain and no bridge");
                return;
        }

        /* To the jobs, that only ends the mismatch. */
        if (type == OPERATION_ROLLBACK && streq(m->loaded, m->on_disk.rollback.to) &&
            !remedy_disturbs(m->on_disk.attempt.remedy))
                return;

        promise(m, m->blind_since == 0, 3, "it changes the driver on facts that it could not read");
        check_host_is_closed(m, type);
        promise(m, host_usage(m->fleet->arena, m)->users.n == agents, 1, "it changes the driver under a user");
        promise(m, !m->fleet->has_hooks || m->batch_closed, 1,
                "it changes the driver while the batch scheduler may start jobs");
        promise(m, m->unloadable_since == 0 || operation_installs(type) || rollback_is_to_kept(&m->on_disk), 2,
                "it gives up the old module for one that will not load");
        if (type != OPERATION_REBOOT)
                return;

        FOREACH(pod, m->pods)
                promise(m, may_go_down(m, pod), 1, "it reboots under pod %s", pod->name);
        promise(m, settings->reboot != REBOOT_NEVER || m->reboot_requested, 1, "it reboots although Reboot=never");
        usec_t now = host_clock(m, m->fleet->now);
        bool is_open = calendar_next_opening(&settings->calendar, (Zone){}, now) == now;
        promise(m, is_open || record_has_rollback(&m->on_disk), 1, "it reboots outside the window");
        promise(m, !streq(m->rebooted_for, m->installed), 5, "it reboots twice for driver %s", m->installed);
        m->rebooted_for = m->installed;
}

void promises_on_slot_freed(const Machine *m, const Slot *slot) {
        size_t others = 0;
        bool is_there = false;

        FOREACH(each, m->fleet->slots) {
                is_there |= streq(each->uid, slot->uid);
                others += streq(each->node, m->name) && !streq(each->uid, slot->uid);
        }
        promise(m, !is_there || others > 0 || !is_cordoned_for_repair(m), 5, "it frees its slot under its own cordon");
}

static void check_node_at_rest(const Machine *m) {
        promise(m,
                m->node->unschedulable == m->administrators_cordon &&
                        !label_get(m->node->annotations, ANNOTATION_CORDON),
                4, "a cordon or its mark is left, or a person's is gone");
        promise(m, !label_get(m->node->annotations, "karpenter.sh/do-not-disrupt"), 4,
                "the autoscaler's guard is left");
        promise(m, streq(label_get(m->node->labels, OPERAND), m->operand_off ? "false" : "true"), 4,
                "an operand is left paused");
        promise(m, streq(label_get(m->node->labels, LABEL_STATE), "idle") && streq(m->node->condition.status, "True"),
                6, "its Node does not show that it is whole");
}

bool promises_at_rest(const Machine *m) {
        const Record *r = &m->daemon.record;
        bool is_proved = streq(r->proven, m->loaded) && !streq(r->failed_proof.version, m->loaded);

        if (r->state != STATE_IDLE || !host_is_healthy(m) || m->published || !is_proved) {
                promise(m, !m->up || !isempty(m->daemon.reason) || !has_lasted(m, r->since), 6,
                        "it is %s and not whole, and does not say why", name_of(&state_names, r->state));
                return false;
        }

        promise(m, !m->batch_closed, 4, "the batch scheduler is left closed");
        promise(m, m->service != m->service_stopped_by_hand || m->service_never_started, 4,
                "a service is left stopped");

        if (m->fleet->kind == FLEET_KUBERNETES)
                check_node_at_rest(m);
        else
                promise(m, !holds_slot(m) || !isempty(m->daemon.held), 6, "it keeps its slot, and does not say so");
        slurm_promises_at_rest(m);
        return true;
}
