#include "base/sentence.h"
#include "ctl/fleet/fleet.h"
#include "store/pool-order.h"

static bool has_pool_in(FleetPools pools, PoolPhase phase) {
        FOREACH(pool, pools)
                if (pool->phase == phase)
                        return true;
        return false;
}

/* A node takes a retry only in the state `failed`. A slot's deadline may pass in any. */
static const char *advise_on_halt(Arena *arena, const Member *member) {
        if (streq(member->state, "failed") && member->ready)
                return arena_printf(arena,
                                    "Fix the cause on %s, then run: `lockstepctl fleet retry %s`. "
                                    "To give it back as it is: lockstepctl fleet cancel %s",
                                    member->name, member->name, member->name);
        return arena_printf(arena, "To go on without %s: lockstepctl fleet release %s", member->name, member->name);
}

static FleetState rollout_of(const Fleet *fleet, FleetPools pools, const char **ret_reason) {
        Arena *arena = fleet->arena;
        Strings failed = {};
        size_t busy = 0;
        size_t moving = 0;
        size_t waiting = 0;

        if (!fleet->policy) {
                *ret_reason = "Nodes only report. Run: lockstepctl manifest | kubectl apply -f -";
                return FLEET_NOT_ENROLLED;
        }

        FOREACH(member, fleet->members) {
                if (member->counts_as_failed)
                        APPEND(arena, failed, member->name);

                if (member->slot)
                        busy++;
                else if (streq(member->state, "waiting"))
                        waiting++;

                if (member->slot && member->blockers.n == 0)
                        moving++;
        }

        if (failed.n > 0 && failed.n >= fleet->halt_after) {
                const char *cause =
                        arena_printf(arena, "The repair of %s failed or never ended.", strings_abridge(arena, failed));

                *ret_reason = SENTENCES(arena, cause, advise_on_halt(arena, fleet_find_member(fleet, failed.items[0])));
                return FLEET_HALTED;
        }

        if (has_pool_in(pools, POOL_HELD)) {
                *ret_reason = fleet->rollout.damage;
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

        *ret_reason =
                arena_printf(arena, "Of %zu nodes, %zu hold a slot and %zu wait.", fleet->members.n, busy, waiting);
        if (busy > moving)
                *ret_reason =
                        arena_printf(arena, "%s Of those with a slot, %zu are blocked.", *ret_reason, busy - moving);

        if (moving > 0 || pools_have_soaking_canary(pools))
                return FLEET_RUNNING;
        if (busy > 0 || waiting > 0)
                return FLEET_WAITING;
        return FLEET_IDLE;
}

static void warn(Arena *arena, FleetOutput *output, const char *code, bool holds_rollout, const char *message) {
        APPEND(arena, output->warnings, { .code = code, .message = message, .holds_rollout = holds_rollout });
}

/* A rejection that a node has made is news until a person has confirmed it or lifted it. */
static void warn_of_rejections(const Fleet *fleet, FleetOutput *output) {
        Arena *arena = fleet->arena;

        FOREACH(rejection, output->rejected) {
                const char *version = rejection->version;
                bool is_pending = false;
                Strings running = {};

                FOREACH(member, fleet->members) {
                        if (streq(member->versions.pending, version))
                                is_pending = true;
                        if (streq(member->versions.loaded, version) && streq(member->state, "idle"))
                                APPEND(arena, running, member->name);
                }

                if (rejection->node && is_pending)
                        warn(arena, output, "version-failed", true,
                             arena_printf(arena,
                                          "The rollout of %s has stopped. To try it again: `lockstepctl fleet approve "
                                          "%s`. To give it up: lockstepctl fleet reject %s",
                                          version, version, version));
                if (running.n > 0)
                        warn(arena, output, "rejected-version-runs", false,
                             arena_printf(arena,
                                          "The rejected driver %s still runs on %s. To go back: lockstepctl fleet "
                                          "rollback NODE",
                                          version, strings_abridge(arena, running)));
        }
}

static const FleetPool *find_pool(FleetPools pools, const char *name) {
        FOREACH(pool, pools)
                if (streq(pool->name, name))
                        return pool;
        return NULL;
}

static void warn_of_order(Arena *arena, FleetOutput *output, const FleetPool *pool, const char *name) {
        const FleetPool *earlier = find_pool(output->pools, name);

        if (!earlier)
                warn(arena, output, "empty-pool", true,
                     arena_printf(arena, "The pool %s comes after %s, which has no node. Correct After=.", pool->name,
                                  name));
        else if (earlier->nodes < earlier->canaries_wanted)
                warn(arena, output, "small-pool", true,
                     arena_printf(arena,
                                  "The pool %s comes after %s, which has fewer nodes than canaries. Lower Canaries= in "
                                  "%s.conf.",
                                  pool->name, name, name));
}

static void warn_of_pool(Arena *arena, FleetOutput *output, const FleetPool *pool) {
        FOREACH(earlier, pool->waits_for)
                warn_of_order(arena, output, pool, *earlier);

        FOREACH(canary, pool->canaries)
                if (pool->phase == POOL_CANARIES && canary->state == CANARY_SILENT)
                        warn(arena, output, "silent-canary", true,
                             arena_printf(arena,
                                          "The canary %s is not Ready, and its pool waits for it. If the driver is "
                                          "not the cause: lockstepctl fleet release %s",
                                          canary->node, canary->node));
}

static void add_warnings(const Fleet *fleet, FleetOutput *output) {
        Arena *arena = fleet->arena;
        const char *damage = fleet->rollout.damage;

        if (damage && !streq(damage, output->reason))
                warn(arena, output, "rollout-damaged", false, damage);

        const char *cycle = fleet->policy ? policy_find_cycle(arena, fleet->policy->data) : NULL;
        if (cycle)
                warn(arena, output, "pool-cycle", has_pool_in(output->pools, POOL_AFTER), cycle);

        FOREACH(pool, output->pools)
                warn_of_pool(arena, output, pool);
        warn_of_rejections(fleet, output);
}

static FleetNode node_of(const Member *member) {
        return (FleetNode){
                .name = member->name,
                .pool = member->pool,
                .verdict = member->verdict,
                .state = member->state,
                .slot = member->slot ? member->slot->name : NULL,
                .cordoned = member->cordoned,
                .ready = member->ready,
                .reason = member->reason,
                .versions = member->versions,
                .bridged_since = member->bridged_since,
                .outlook = member->outlook,
                .blockers = member->blockers,
        };
}

FleetOutput fleet_summarize(const Fleet *fleet, const char *only_node) {
        FleetOutput output = { .pools = fleet_pools(fleet), .damage = fleet->rollout.damage };

        output.rollout = rollout_of(fleet, output.pools, &output.reason);

        FOREACH(rejection, fleet->rollout.rejections)
                if (!rejection->approved)
                        APPEND(fleet->arena, output.rejected, *rejection);

        FOREACH(member, fleet->members)
                if (!only_node || streq(only_node, member->name))
                        APPEND(fleet->arena, output.nodes, node_of(member));

        add_warnings(fleet, &output);
        return output;
}
