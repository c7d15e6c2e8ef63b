#include "daemon/worker/outside.h"
#include "base/log.h"
#include "fleetlock/client.h"
#include "host/slurmd.h"
#include "slurm/call.h"
#include "slurm/read.h"
#include "store/record-file.h"

static SlurmClient client_for(const Root *root, const Slurmd *slurmd) {
        return (SlurmClient){ root->arena, slurmd->programs, or_else(slurmd->configuration, getenv("SLURM_CONF")) };
}

SlurmFacts outside_read_slurm(const Root *root, SlurmName name) {
        Slurmd slurmd = slurmd_find(root);
        SlurmClient client = client_for(root, &slurmd);

        return slurm_read(&client, &slurmd, name);
}

static int call_slurm(const Root *root, const SlurmCall *call, const char **ret_detail, Error *error) {
        Slurmd slurmd = slurmd_find(root);
        SlurmClient client = client_for(root, &slurmd);

        return slurm_call(&client, call, ret_detail, error);
}

static int call_lock(const char *verb, Strings arguments, Error *error) {
        if (arguments.n != 3)
                return fail(error, -EINVAL, "the worker was given the wrong arguments");

        const FleetLock lock = { arguments.items[0], arguments.items[1], arguments.items[2] };
        return streq(verb, LOCK_TAKE) ? fleetlock_take(&lock, error) : fleetlock_free(&lock, error);
}

Reply work_outside(const Root *root, ActionType type, const char *target, Strings arguments) {
        Reply reply = { .status = STATUS_DONE };
        SlurmCall call;
        Error error;
        int r;

        if (type == ACTION_PROBE_SLURM) {
                SlurmName name = { or_else(target, NULL), arguments.n > 0 ? arguments.items[0] : NULL };

                reply.has_slurmd = slurmd_find(root).present;
                reply.slurm = outside_read_slurm(root, name);
                return reply;
        }

        if (type == ACTION_CALL_LOCK)
                r = call_lock(target, arguments, &error);
        else if (slurm_call_from_words(arguments, &call) < 0)
                r = fail(&error, -EINVAL, "the worker was given the wrong arguments");
        else
                r = call_slurm(root, &call, &reply.detail, &error);

        if (r < 0) {
                reply.status = r == -EBUSY ? STATUS_REFUSED : STATUS_FAILED;
                reply.detail = arena_strdup(root->arena, error.message);
        }
        return reply;
}

/* The other hosts still have to stay away from that driver. */
static bool has_to_keep_slot(const Record *record) {
        return record->state == STATE_FAILED || record_slot_kept_for(record);
}

static void leave_lock(Arena *arena, const Record *record) {
        const FleetLock lock = { record->lock.url, record->lock.group, record->lock.id };
        const char *command = fleetlock_command_to_free(arena, &lock);
        Error error;

        if (has_to_keep_slot(record) && record->lock.recheck_at == 0)
                log_warning("This host keeps its lock, since its driver failed. To free it: %s", command);
        else if (fleetlock_free(&lock, &error) < 0)
                log_warning("This host may still hold its lock: %s. To free it: %s", error.message, command);
}

static void leave_slurm(const Root *root, const Record *record) {
        SlurmFacts slurm = outside_read_slurm(root, (SlurmName){ .recorded = record->slurm.node });
        const char *node = slurm.node.name;

        if (slurm.error) {
                log_warning("This node may still be drained in Slurm, or have a reservation named gpu-lockstep*: %s.",
                            slurm.error);
                return;
        }

        FOREACH(reservation, slurm.reservations) {
                const SlurmCall deletion = { SLURM_UNRESERVE, node, .operand = reservation->name };
                const char *detail;

                if (!streq(reservation->node, node))
                        continue;
                if (has_to_keep_slot(record) || call_slurm(root, &deletion, &detail, &(Error){}) < 0)
                        log_warning("This node holds the others up in Slurm. To end that: scontrol delete "
                                    "ReservationName=%s",
                                    reservation->name);
        }

        if (slurm_reason_is_ours(slurm.node.reason))
                log_warning("This node stays drained. To end that: scontrol update NodeName=%s State=RESUME", node);
}

int outside_leave(const Root *root) {
        Record record;
        Error error;

        int r = record_load(&(Root){ .arena = root->arena }, &record, &error);
        if (r < 0)
                return log_error(r, "Cannot tell whether this host holds a slot or a lock: %s: %s.",
                                 record_path(root->arena), error.message);

        if (record.lock.url)
                leave_lock(root->arena, &record);
        if (record.slurm.involved)
                leave_slurm(root, &record);
        return 0;
}
