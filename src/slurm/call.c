#include "slurm/call.h"
#include "core/facts/settings.h"
#include "slurm/read.h"

/* A slot lies in the far future. So it holds no job up, not even on a node that keeps it, and it does not expire. With
 * these flags it may overlap other reservations, and jobs with no time limit. */
#define RESERVATION_TERMS "Users=root", "StartTime=2099-01-01T00:00:00", "Duration=1", "Flags=MAINT,IGNORE_JOBS"

static int count_pool(const SlurmClient *client, const char *pool, const char **ret_count, Error *error) {
        SlurmMembers members;

        int r = slurm_read_members(client, streq(pool, DEFAULT_POOL) ? NULL : pool, &members, error);
        if (r < 0)
                return r;

        *ret_count = arena_printf(client->arena, "%zu", members.n);
        return 0;
}

static const char *pair(const SlurmClient *client, const char *key, const char *value) {
        return arena_printf(client->arena, "%s=%s", key, value);
}

/* scontrol takes a quote off each end, which would otherwise be the reason's own. */
static const char *quoted_reason(const SlurmClient *client, const char *reason) {
        return arena_printf(client->arena, "Reason=\"%s\"", reason);
}

/* A heterogeneous job is requeued only as a whole, by its leader's ID. Without "Incomplete", a job that has finished
 * since we listed it would run again. */
static int requeue(const SlurmClient *client, const char *id, Error *error) {
        const char *leader = arena_strndup(client->arena, id, strcspn(id, "+"));

        return slurm_run(client, ARGV("scontrol", "requeue", "Incomplete", leader), NULL, error);
}

static int check_reason(const SlurmClient *client, const SlurmCall *call, Error *error) {
        SlurmNode node;

        int r = slurm_read_node(client, call->node, &node, error);
        if (r < 0)
                return r;
        if (!streq(or_else(node.reason, NULL), call->if_reason))
                return fail(error, -ESTALE, "somebody has just changed the node's reason");
        return 0;
}

static int check_holder(const SlurmClient *client, const SlurmCall *call, Error *error) {
        Reservations reservations;

        int r = slurm_read_reservations(client, &reservations, error);
        if (r < 0)
                return r;

        FOREACH(reservation, reservations)
                if (streq(reservation->name, call->operand) && streq(reservation->node, call->node))
                        return 0;
        return fail(error, -ESTALE, "%s no longer has the reservation %s", call->node, call->operand);
}

/* Slurm has no compare-and-swap. The nearest thing is to look again at the last moment. */
static int check_premise(const SlurmClient *client, const SlurmCall *call, Error *error) {
        if (slurm_verb_changes_state(call->verb))
                return check_reason(client, call, error);
        if (call->verb == SLURM_UNRESERVE)
                return check_holder(client, call, error);
        return 0;
}

int slurm_call(const SlurmClient *client, const SlurmCall *call, const char **ret_detail, Error *error) {
        const char *node = call->node;
        const char *operand = call->operand;
        const char *node_name = pair(client, "NodeName", node);
        const char *reservation = pair(client, "ReservationName", operand);

        *ret_detail = NULL;

        int r = check_premise(client, call, error);
        if (r < 0)
                return r;

        switch (call->verb) {
        case SLURM_DRAIN:
                return slurm_run(client,
                                 ARGV("scontrol", "update", node_name, "State=DRAIN", quoted_reason(client, operand)),
                                 NULL, error);
        case SLURM_UNDRAIN:
                return slurm_run(client, ARGV("scontrol", "update", node_name, "State=UNDRAIN"), NULL, error);
        case SLURM_RESUME:
                return slurm_run(client, ARGV("scontrol", "update", node_name, "State=RESUME"), NULL, error);
        case SLURM_RESERVE:
                return slurm_run(client,
                                 ARGV("scontrol", "create", "reservation", reservation, pair(client, "Nodes", node),
                                      RESERVATION_TERMS),
                                 NULL, error);
        case SLURM_UNRESERVE:
                return slurm_run(client, ARGV("scontrol", "delete", reservation), NULL, error);
        case SLURM_REQUEUE:
                return requeue(client, operand, error);
        case SLURM_CANCEL:
                return slurm_run(client, ARGV("scancel", operand), NULL, error);
        case SLURM_COUNT:
                return count_pool(client, operand, ret_detail, error);
        }
        return fail(error, -EINVAL, "there is no such call");
}
