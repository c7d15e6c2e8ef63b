#include <stdio.h>

#include "ctl/fleet.h"
#include "ctl/output.h"
#include "ctl/schemas.h"
#include "kube/cluster.h"
#include "kube/objects.h"
#include "store/config.h"

/* A node, or a slot whose Node is gone. */
typedef struct Row {
        const char *name, *pool, *verdict, *state, *reason;
        const Slot *slot;
        bool cordoned, ready, counts_as_failed;
} Row;

typedef struct Fleet {
        Arena *arena;
        const Policy *policy;
        Objects slots;
        LIST(Row) rows;
        uint64_t halt_after; /* the lowest of any pool */
        const char *mistake; /* the first in any node's settings */
} Fleet;

/* The order of the table: the rows that hold the rollout up come first. */
typedef enum Rank { RANK_FAILED, RANK_HAS_SLOT, RANK_NOT_IDLE, RANK_HAS_REASON, RANK_FINE } Rank;

static const char *verdict_of(const Condition *condition) {
        if (streq(condition->status, "False"))
                return streq(condition->reason, "LibraryModuleMismatch") ? "mismatch" : "broken";
        if (streq(condition->status, "True"))
                return "ok";
        if (streq(condition->reason, "DriverAbsent"))
                return "absent";
        return "unknown";
}

static const char *reason_of(const Fleet *fleet, const Node *node, const Row *row) {
        const char *reason = label_get(node->annotations, ANNOTATION_REASON);
        const char *request = label_get(node->annotations, ANNOTATION_REQUEST);

        if (!reason && !matches(row->verdict, "ok absent"))
                reason = node->condition.message;

        /* Each of these goes in front of what is there. */
        if (request)
                reason = arena_printf(fleet->arena, "The request \"%s\" has not been taken yet. %s", request,
                                      or_else(reason, ""));
        if (row->counts_as_failed && !row->slot->failure)
                reason = arena_printf(fleet->arena, "Its slot's deadline passed on %s. %s",
                                      timestamp_format(fleet->arena, row->slot->deadline), or_else(reason, ""));
        if (!node->ready)
                reason = arena_printf(fleet->arena, "The node is not Ready, so this may be out of date. %s",
                                      or_else(reason, ""));

        if (!reason)
                return NULL;
        return text_trim(fleet->arena, reason);
}

static void add_node(Fleet *fleet, const Node *node, usec_t now) {
        Settings settings =
                config_merge(fleet->arena, &(ClusterFacts){ .node = node, .policy = fleet->policy }, (Layers){});
        Row row = {
                .name = node->name,
                .pool = settings.pool,
                .verdict = verdict_of(&node->condition),
                .state = label_get(node->labels, LABEL_STATE),
                .cordoned = node->unschedulable,
                .ready = node->ready,
        };

        FOREACH(object, fleet->slots) {
                const Slot *slot = *object;

                if (streq(slot->node, node->name))
                        row.slot = slot;
        }
        row.counts_as_failed = row.slot && slot_has_failed(row.slot, now);
        row.reason = reason_of(fleet, node, &row);

        fleet->mistake = or_else(fleet->mistake, settings.error);
        fleet->halt_after = MIN(fleet->halt_after, settings.halt_after_failures);
        APPEND(fleet->arena, fleet->rows, row);
}

static bool has_row(const Fleet *fleet, const Slot *slot) {
        FOREACH(row, fleet->rows)
                if (row->slot == slot)
                        return true;
        return false;
}

static void add_orphaned_slot(Fleet *fleet, const Slot *slot, usec_t now) {
        Row row = {
                .name = slot->node,
                .pool = slot->pool,
                .verdict = "unknown",
                .state = "gone",
                .slot = slot,
                .counts_as_failed = slot_has_failed(slot, now),
        };

        row.reason = arena_printf(
                fleet->arena, "Its Node is gone. If it will not come back: lockstepctl fleet release %s", slot->node);
        APPEND(fleet->arena, fleet->rows, row);
}

static Rank rank_of(const Row *row) {
        if (row->counts_as_failed || streq(row->state, "failed"))
                return RANK_FAILED;
        if (row->slot)
                return RANK_HAS_SLOT;
        if (!streq(row->state, "idle"))
                return RANK_NOT_IDLE;
        if (row->reason)
                return RANK_HAS_REASON;
        return RANK_FINE;
}

static int compare_rows(const void *left, const void *right) {
        const Row *a = left;
        const Row *b = right;

        if (rank_of(a) != rank_of(b))
                return (int) rank_of(a) - (int) rank_of(b);
        return strverscmp(a->name, b->name);
}

static FleetState rollout_of(const Fleet *fleet, const char **ret_reason) {
        Arena *arena = fleet->arena;
        Strings failed = {};
        size_t busy = 0;
        size_t waiting = 0;

        if (!fleet->policy) {
                *ret_reason = "Nodes only report. Run: lockstepctl manifest | kubectl apply -f -";
                return FLEET_NOT_ENROLLED;
        }

        FOREACH(row, fleet->rows) {
                if (row->counts_as_failed)
                        APPEND(arena, failed, row->name);

                if (row->slot)
                        busy++;
                else if (streq(row->state, "waiting"))
                        waiting++;
        }

        if (failed.n >= fleet->halt_after) {
                *ret_reason = arena_printf(
                        arena,
                        "The repair of %s failed or never ended. To go on: lockstepctl fleet retry|cancel|release NODE",
                        strings_join(arena, failed, ", "));
                return FLEET_HALTED;
        }

        const char *paused = label_get(fleet->policy->data, "paused");
        if (paused) {
                *ret_reason = arena_printf(arena, "%s. To go on: lockstepctl fleet resume",
                                           or_else(paused, "No reason was given"));
                return FLEET_PAUSED;
        }

        if (fleet->mistake) {
                *ret_reason = arena_printf(arena, "%s.", fleet->mistake);
                return FLEET_MISCONFIGURED;
        }

        *ret_reason = arena_printf(arena, "Of %zu nodes, %zu hold a slot and %zu wait.", fleet->rows.n, busy, waiting);
        if (busy > 0)
                return FLEET_RUNNING;
        if (waiting > 0)
                return FLEET_WAITING;
        return FLEET_IDLE;
}

/* only_node, if set, limits the list of nodes. The rollout is still that of the whole fleet. */
static FleetOutput output_of(const Fleet *fleet, const char *only_node) {
        FleetOutput output = {};

        output.rollout = rollout_of(fleet, &output.reason);

        FOREACH(row, fleet->rows) {
                if (only_node && !streq(only_node, row->name))
                        continue;

                FleetNode node = {
                        .name = row->name,
                        .pool = row->pool,
                        .verdict = row->verdict,
                        .state = row->state,
                        .slot = row->slot ? row->slot->name : NULL,
                        .cordoned = row->cordoned,
                        .ready = row->ready,
                        .reason = row->reason,
                };
                APPEND(fleet->arena, output.nodes, node);
        }
        return output;
}

static Colour colour_of(FleetState rollout) {
        if (rollout == FLEET_IDLE || rollout == FLEET_RUNNING)
                return COLOUR_GOOD;
        if (rollout == FLEET_HALTED)
                return COLOUR_BAD;
        return COLOUR_WARNING;
}

static void print_fleet(Arena *arena, const FleetOutput *output) {
        Table table = { .arena = arena };

        print_field("Rollout", colour_of(output->rollout), name_of(&fleet_state_names, output->rollout));
        print_field(NULL, COLOUR_NONE, output->reason);
        putchar('\n');

        ADD_ROW(&table, "NODE", "POOL", "VERDICT", "STATE", "SLOT", "REASON");
        FOREACH(node, output->nodes)
                ADD_ROW(&table, node->name, node->pool, node->verdict, node->state, node->slot, node->reason);
        print_table(&table);
}

/* A cluster that is not enrolled has no policy, which is not an error. */
static int read_policy(Fleet *fleet, BlockingClient *api, Error *error) {
        _cleanup_json_ Json *json = NULL;

        int r = blocking_client_call(api, (Query){ .path = POLICY_PATH }, &json, error);
        if (r == -ENOENT)
                return 0;
        if (r < 0)
                return r;

        fleet->policy = policy_from_json(fleet->arena, json);
        return 0;
}

int fleet_show(const Invocation *in, BlockingClient *api, Error *error) {
        Arena *arena = in->arena;
        Fleet fleet = { .arena = arena, .halt_after = UINT64_MAX };
        usec_t now = clock_now(CLOCK_REALTIME);
        Objects nodes;

        int r = read_policy(&fleet, api, error);
        if (r < 0)
                return r;

        r = fleet_read_slots(arena, api, &fleet.slots, error);
        if (r < 0)
                return r;

        r = blocking_client_list(api, arena, "/api/v1/nodes?labelSelector=" LABEL_STATE, node_from_json, &nodes, error);
        if (r < 0)
                return r;

        FOREACH(node, nodes)
                add_node(&fleet, *node, now);
        FOREACH(slot, fleet.slots)
                if (!has_row(&fleet, *slot))
                        add_orphaned_slot(&fleet, *slot, now);

        /* With no node there is no pool, so the limit comes from the policy alone. */
        if (nodes.n == 0) {
                Settings settings = config_merge(arena, &(ClusterFacts){ .policy = fleet.policy }, (Layers){});

                fleet.halt_after = settings.halt_after_failures;
        }

        if (fleet.rows.n > 1)
                qsort(fleet.rows.items, fleet.rows.n, sizeof(Row), compare_rows);

        FleetOutput output = output_of(&fleet, in->node);
        if (in->json)
                print_encoded(&fleet_output_schema, &output);
        else
                print_fleet(arena, &output);
        return 0;
}
