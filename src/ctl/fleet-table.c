#include <stdio.h>

#include "ctl/fleet.h"
#include "ctl/output.h"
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
        const char *mistake;
} Fleet;

static const char *verdict_of(const Condition *condition) {
        if (streq(condition->status, "False"))
                return streq(condition->reason, "LibraryModuleMismatch") ? "mismatch" : "broken";
        return streq(condition->status, "True")         ? "ok" :
               streq(condition->reason, "DriverAbsent") ? "absent" :
                                                          "unknown";
}

static const char *reason_of(const Fleet *fleet, const Node *node, const Row *row) {
        const char *reason = label_get(node->annotations, ANNOTATION_REASON),
                   *request = label_get(node->annotations, ANNOTATION_REQUEST);

        if (!reason && !streq(row->verdict, "ok") && !streq(row->verdict, "absent"))
                reason = node->condition.message;
        if (request)
                reason = arena_printf(fleet->arena, "The request \"%s\" has not been taken yet. %s", request,
                                      or_else(reason, ""));
        if (row->counts_as_failed && !row->slot->failure)
                reason = arena_printf(fleet->arena, "Its slot's deadline passed on %s. %s",
                                      timestamp_format(fleet->arena, row->slot->deadline), or_else(reason, ""));
        if (!node->ready)
                reason = arena_printf(fleet->arena, "The node is not Ready, so this may be out of date. %s",
                                      or_else(reason, ""));
        return reason ? text_trim(fleet->arena, reason) : NULL;
}

static void add_node(Fleet *fleet, const Node *node, usec_t now) {
        Settings settings =
                config_merge(fleet->arena, &(ClusterFacts){ .node = node, .policy = fleet->policy }, (Layers){});
        Row row = { node->name,
                    settings.pool,
                    verdict_of(&node->condition),
                    label_get(node->labels, LABEL_STATE),
                    .cordoned = node->unschedulable,
                    .ready = node->ready };

        FOREACH(object, fleet->slots)
                if (streq(((const Slot *) *object)->node, node->name))
                        row.slot = *object;
        row.counts_as_failed = row.slot && slot_has_failed(row.slot, now);
        row.reason = reason_of(fleet, node, &row);

        fleet->mistake = or_else(fleet->mistake, settings.error);
        fleet->halt_after = MIN(fleet->halt_after, settings.halt_after_failures);
        APPEND(fleet->arena, fleet->rows, row);
}

static void add_orphan(Fleet *fleet, const Slot *slot, usec_t now) {
        FOREACH(row, fleet->rows)
                if (row->slot == slot)
                        return;

        APPEND(fleet->arena, fleet->rows,
               { slot->node, slot->pool, "unknown", "gone",
                 arena_printf(fleet->arena, "Its Node is gone. If it will not come back: lockstepctl fleet release %s",
                              slot->node),
                 slot, .counts_as_failed = slot_has_failed(slot, now) });
}

/* Where it is stuck comes first. */
static int urgency(const Row *row) {
        if (row->counts_as_failed || streq(row->state, "failed"))
                return 0;
        return row->slot ? 1 : !streq(row->state, "idle") ? 2 : row->reason ? 3 : 4;
}

static int compare_rows(const void *a, const void *b) {
        int order = urgency(a) - urgency(b);

        return order != 0 ? order : strverscmp(((const Row *) a)->name, ((const Row *) b)->name);
}

static const char *rollout_of(const Fleet *fleet, const char **ret_why) {
        const char *paused = fleet->policy ? label_get(fleet->policy->data, "paused") : NULL;
        Strings failed = {};
        size_t busy = 0, waiting = 0;

        FOREACH(row, fleet->rows) {
                if (row->counts_as_failed)
                        APPEND(fleet->arena, failed, row->name);
                busy += row->slot != NULL;
                waiting += !row->slot && streq(row->state, "waiting");
        }

        if (!fleet->policy) {
                *ret_why = "Nodes only report. Run: lockstepctl manifest | kubectl apply -f -";
                return "not-enrolled";
        }
        if (failed.n >= fleet->halt_after) {
                *ret_why = arena_printf(
                        fleet->arena,
                        "The repair of %s failed or never ended. To go on: lockstepctl fleet retry|cancel|release NODE",
                        strings_join(fleet->arena, failed, ", "));
                return "halted";
        }
        if (paused || fleet->mistake) {
                *ret_why = paused ? arena_printf(fleet->arena, "%s. To go on: lockstepctl fleet resume",
                                                 or_else(paused, "No reason was given")) :
                                    arena_printf(fleet->arena, "%s.", fleet->mistake);
                return paused ? "paused" : "misconfigured";
        }

        *ret_why =
                arena_printf(fleet->arena, "Of %zu nodes, %zu hold a slot and %zu wait.", fleet->rows.n, busy, waiting);
        return busy > 0 ? "running" : waiting > 0 ? "waiting" : "idle";
}

static void print_fleet(const Invocation *in, const Fleet *fleet) {
        const char *why, *rollout = rollout_of(fleet, &why);
        Json *json = must(json_object_new_object());
        Strings cells = {};

        json_set_string(json, "rollout", rollout);
        json_set_string(json, "reason", why);
        Json *nodes = json_set_array(json, "nodes");
        ADD_ROW(in->arena, &cells, "NODE", "POOL", "VERDICT", "STATE", "SLOT", "REASON");

        FOREACH(row, fleet->rows) {
                const char *slot = row->slot ? row->slot->name : NULL;

                if (in->node && !streq(in->node, row->name))
                        continue;

                Json *item = json_append(nodes);
                json_set_string(item, "name", row->name);
                json_set_string(item, "pool", row->pool);
                json_set_string(item, "verdict", row->verdict);
                json_set_string(item, "state", row->state);
                json_set_string(item, "slot", slot);
                json_set_bool(item, "cordoned", row->cordoned);
                json_set_bool(item, "ready", row->ready);
                json_set_string(item, "reason", row->reason);
                ADD_ROW(in->arena, &cells, row->name, row->pool, row->verdict, row->state, slot, row->reason);
        }

        if (in->json) {
                print_json(json);
                return;
        }

        json_object_put(json);
        print_field("Rollout",
                    matches(rollout, "idle running") ? COLOUR_GOOD :
                    streq(rollout, "halted")         ? COLOUR_BAD :
                                                       COLOUR_WARNING,
                    rollout);
        print_field(NULL, COLOUR_NONE, why);
        putchar('\n');
        print_table(in->arena, cells, 6);
}

int fleet_show(const Invocation *in, BlockingClient *api, Error *error) {
        _cleanup_json_ Json *policy = NULL;
        Fleet fleet = { .arena = in->arena, .halt_after = UINT64_MAX };
        usec_t now = clock_now(CLOCK_REALTIME);
        Objects nodes;

        int r = blocking_client_call(api, (Query){ .path = POLICY_PATH }, &policy, error);
        if (r >= 0)
                fleet.policy = policy_from_json(in->arena, policy);
        if (r >= 0 || r == -ENOENT)
                r = fleet_read_slots(in->arena, api, &fleet.slots, error);
        if (r >= 0)
                r = blocking_client_list(api, in->arena, "/api/v1/nodes?labelSelector=" LABEL_STATE, node_from_json,
                                         &nodes, error);
        if (r < 0)
                return r;

        FOREACH(node, nodes)
                add_node(&fleet, *node, now);
        FOREACH(slot, fleet.slots)
                add_orphan(&fleet, *slot, now);
        if (nodes.n == 0)
                fleet.halt_after = config_merge(in->arena, &(ClusterFacts){ .policy = fleet.policy }, (Layers){})
                                           .halt_after_failures;
        if (fleet.rows.n > 1)
                qsort(fleet.rows.items, fleet.rows.n, sizeof(Row), compare_rows);

        print_fleet(in, &fleet);
        return 0;
}
