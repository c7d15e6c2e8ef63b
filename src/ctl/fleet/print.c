/* Prints the fleet: as JSON, whose keys are public, as a summary with a table of the nodes, or as the shorter progress
 * of --watch. */

#include <inttypes.h>
#include <stdio.h>

#include "ctl/fleet/fleet.h"
#include "ctl/output.h"

#define BAR_WIDTH 30
/* So that the progress fits on a screen. */
#define PROGRESS_NODES_MAX 8

DEFINE_NAMES(fleet_state_names, "idle", "waiting", "running", "paused", "halted", "misconfigured", "not-enrolled");
DEFINE_NAMES(canary_state_names, "upgrading", "soaking", "passed", "failed", "silent", "gone");
DEFINE_NAMES(pool_phase_names, "done", "no-upgrade", "after", "canaries", "upgrading", "rejected", "held");

#define SELF FleetCanary
static const Schema fleet_canary_schema = SCHEMA(STRING(node), ENUM(state, canary_state_names));
#undef SELF

#define SELF FleetPool
static const Schema fleet_pool_schema =
        SCHEMA(STRING(name), STRING(version), ENUM(phase, pool_phase_names), NUMBER(nodes), NUMBER(upgraded),
               NUMBER(out), OBJECTS(canaries, fleet_canary_schema), NUMBER(canaries_wanted), NUMBER(soak_seconds),
               NUMBER(width), NUMBER(max_unavailable), STRINGS(waits_for));
#undef SELF

#define SELF FleetRejection
static const Schema fleet_rejection_schema = SCHEMA(STRING(version), STRING(reason), STRING(node));
#undef SELF

#define SELF FleetWarning
static const Schema fleet_warning_schema = SCHEMA(STRING(code), STRING(message), BOOL(holds_rollout));
#undef SELF

#define SELF Member
static const Schema fleet_node_schema =
        SCHEMA(STRING(name), STRING(pool), STRING(verdict), STRING(state), STRING_AS("slot", slot_name), BOOL(cordoned),
               BOOL(ready), STRING(reason), OBJECT(versions, node_versions_schema), ENUM(outlook, outlook_names),
               NUMBER(bridged_since), STRINGS(blockers));
#undef SELF

#define SELF FleetOutput
const Schema fleet_output_schema =
        SCHEMA(ENUM(rollout, fleet_state_names), STRING(reason), OBJECTS(nodes, fleet_node_schema),
               OBJECTS(pools, fleet_pool_schema), OBJECTS(rejected, fleet_rejection_schema), STRINGS(expedited),
               STRING(damage), OBJECTS(warnings, fleet_warning_schema));
#undef SELF

static Colour colour_of(FleetState rollout) {
        if (rollout == FLEET_IDLE || rollout == FLEET_RUNNING)
                return COLOUR_GOOD;
        if (rollout == FLEET_HALTED)
                return COLOUR_BAD;
        return COLOUR_WARNING;
}

static const char *format_bar(Arena *arena, const FleetPool *pool) {
        char bar[BAR_WIDTH + 1] = "";

        assert(pool->nodes > 0);

        memset(bar, '-', BAR_WIDTH);
        memset(bar, '#', pool->upgraded * BAR_WIDTH / pool->nodes);
        return arena_printf(arena, "[%s] %" PRIu64 "/%" PRIu64 " on %s", bar, pool->upgraded, pool->nodes,
                            pool->version);
}

static const char *describe_canaries(Arena *arena, const FleetPool *pool) {
        Strings open = {};
        size_t n_passed = 0;

        FOREACH(canary, pool->canaries)
                if (canary->state == CANARY_PASSED)
                        n_passed++;
                else
                        APPEND(arena, open,
                               arena_printf(arena, "%s (%s)", canary->node,
                                            name_of(&canary_state_names, canary->state)));

        const char *text =
                arena_printf(arena, "Canaries: %zu of %" PRIu64 " have passed", n_passed, pool->canaries_wanted);
        if (pool->soak_seconds >= USEC_INFINITY / USEC_PER_SEC)
                text = arena_printf(arena, "%s, and the soak has no end", text);
        else if (pool->soak_seconds > 0)
                text = arena_printf(arena, "%s a soak of %s", text,
                                    timespan_format(arena, pool->soak_seconds * USEC_PER_SEC));

        if (open.n == 0)
                return arena_printf(arena, "%s.", text);
        return arena_printf(arena, "%s. Waiting for %s.", text, strings_join(arena, open, ", "));
}

static const char *describe_phase(Arena *arena, const FleetPool *pool) {
        switch (pool->phase) {
        case POOL_REJECTED:
                return "That version is rejected.";
        case POOL_HELD:
                return "No upgrade starts while the rollout cannot be read.";
        case POOL_AFTER:
                return arena_printf(arena, "Waiting for the canaries of %s.",
                                    strings_join(arena, pool->waits_for, ", "));
        case POOL_CANARIES:
                return describe_canaries(arena, pool);
        case POOL_UPGRADING:
                return arena_printf(arena,
                                    "Out of service: %" PRIu64 ". Allowed now: %" PRIu64 ", of at most %" PRIu64 ".",
                                    pool->out, pool->width, pool->max_unavailable);
        case POOL_DONE:
        case POOL_NO_UPGRADE:
                break;
        }
        return NULL;
}

static void print_signal(Arena *arena, Members nodes) {
        Strings names = {};

        FOREACH(node, nodes)
                if (node->outlook == OUTLOOK_NEEDS_PERSON)
                        APPEND(arena, names, node->name);
        if (names.n == 0)
                return;

        size_t n_more = names.n - MIN(names.n, PROGRESS_NODES_MAX);
        names.n -= n_more;
        if (n_more > 0)
                APPEND(arena, names, arena_printf(arena, "and %zu more", n_more));
        print_field(NULL, COLOUR_BAD,
                    arena_printf(arena, "A person is needed on %s.", strings_join(arena, names, ", ")));
}

void fleet_print_summary(Arena *arena, const FleetOutput *output) {
        print_field("Rollout", colour_of(output->rollout), name_of(&fleet_state_names, output->rollout));
        print_field(NULL, COLOUR_NONE, output->reason);
        print_signal(arena, output->nodes);

        FOREACH(pool, output->pools) {
                if (!pool->version)
                        continue;

                print_field("Pool", COLOUR_NONE, pool->name);
                /* Slurm does not show which version a node has. */
                print_field(NULL, COLOUR_NONE,
                            pool->nodes > 0 ? format_bar(arena, pool) :
                                              arena_printf(arena, "Driver %s", pool->version));
                print_field(NULL, COLOUR_NONE, describe_phase(arena, pool));
        }

        FOREACH(rejection, output->rejected) {
                const char *by = or_else(rejection->node, "an administrator");

                print_field("Rejected", COLOUR_NONE,
                            arena_printf(arena, "%s, by %s (%s)", rejection->version, by, rejection->reason));
        }

        print_field("Expedited", COLOUR_NONE, strings_join(arena, output->expedited, ", "));
        FOREACH(warning, output->warnings)
                print_field("Warning", COLOUR_WARNING, warning->message);
}

/* The loaded version, and where it is going. */
static const char *format_versions(Arena *arena, const NodeVersions *v) {
        Strings parts = {};

        if (!v->loaded && !v->installed)
                return NULL;

        APPEND(arena, parts, or_else(v->loaded, "none"));
        if (v->installed)
                strings_add(arena, &parts, v->installed);
        if (v->pending)
                strings_add(arena, &parts, v->pending);
        return strings_join(arena, parts, "->");
}

static const char *format_verdict(Arena *arena, const Member *node) {
        uint64_t now = clock_now(CLOCK_REALTIME) / USEC_PER_SEC;

        if (node->bridged_since == 0)
                return node->verdict;

        usec_t age = (now - MIN(node->bridged_since, now)) * USEC_PER_SEC;
        return arena_printf(arena, "%s, bridged for %s", node->verdict, timespan_format(arena, age));
}

static void print_nodes(Arena *arena, Members nodes) {
        Table table = { .arena = arena };
        bool has_command = false;

        ADD_ROW(&table, "NODE", "POOL", "VERDICT", "STATE", "SLOT", "DRIVER", "REASON");
        FOREACH(node, nodes) {
                ADD_ROW(&table, node->name, node->pool, format_verdict(arena, node), node->state, node->slot_name,
                        format_versions(arena, &node->versions), node->reason);
                has_command |= node->reason && strstr(node->reason, "`lockstepctl ");
        }

        putchar('\n');
        print_table(&table);
        if (has_command)
                puts("\nRun the commands in a reason on that node. To send a request from here:\n"
                     "    lockstepctl fleet VERB NODE");
}

void fleet_print(const Invocation *in, const FleetOutput *output) {
        _cleanup_(arena_freep) Arena *arena = arena_new();

        if (in->json) {
                print_encoded(&fleet_output_schema, output);
                return;
        }

        fleet_print_summary(arena, output);
        print_nodes(arena, output->nodes);
}

void fleet_print_progress(Arena *arena, const FleetOutput *output) {
        Members shown = {};

        fleet_print_summary(arena, output);

        FOREACH(node, output->nodes)
                if (node->slot_name || node->outlook == OUTLOOK_NEEDS_PERSON)
                        APPEND(arena, shown, *node);

        /* With none of those, only the waiting nodes can say why nothing moves. */
        if (shown.n == 0)
                FOREACH(node, output->nodes)
                        if (streq(node->state, "waiting"))
                                APPEND(arena, shown, *node);

        size_t n_more = shown.n - MIN(shown.n, PROGRESS_NODES_MAX);
        shown.n -= n_more;

        if (shown.n > 0)
                print_nodes(arena, shown);
        if (n_more > 0)
                printf("... and %zu more.\n", n_more);
}
