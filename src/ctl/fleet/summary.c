/* Works out where a rollout stands. There is no controller to ask: each node chooses for itself, and publishes only its
 * own state. So a pool's version, its phase, the state of the rollout and the warnings are all inferred here, from the
 * Nodes, the slots, the policy and the rollout's ConfigMap as they were at one time. Nothing here does any I/O. */

#include "base/sentence.h"
#include "core/plan/canaries.h"
#include "core/upgrade/expedite.h"
#include "ctl/fleet/fleet.h"
#include "store/config.h"

typedef LIST(const Member *) MemberRefs;

static MemberRefs members_of(const Fleet *fleet, const char *pool) {
        MemberRefs members = {};

        FOREACH(member, fleet->members)
                if (!member->gone && streq(member->pool, pool))
                        APPEND(fleet->arena, members, member);
        return members;
}

static bool is_rejected(const Fleet *fleet, const char *version) {
        const FleetRejection *rejection = rollout_find_rejection(&fleet->rollout, version);

        return rejection && !rejection->approved;
}

/* Of equally common versions, the newest. NULL for an empty list. It sorts the list. */
static const char *most_common(Strings versions) {
        const char *best = NULL;
        size_t best_count = 0;
        size_t count = 0;

        strings_sort(versions);
        for (size_t i = 0; i < versions.n; i++) {
                if (i > 0 && !streq(versions.items[i], versions.items[i - 1]))
                        count = 0;
                count++;

                if (count > best_count || (count == best_count && strverscmp(versions.items[i], best) > 0)) {
                        best = versions.items[i];
                        best_count = count;
                }
        }
        return best;
}

/* Where the pool is going. No object says so, since each node chooses for itself. */
static const char *target_of(const Fleet *fleet, MemberRefs members) {
        Strings wanted = {};
        Strings refused = {};
        Strings installed = {};

        FOREACH(member, members) {
                const NodeVersions *v = &(*member)->versions;

                if (v->installed)
                        APPEND(fleet->arena, installed, v->installed);
                if (!member_awaits_upgrade(*member))
                        continue;

                if (is_rejected(fleet, v->pending))
                        APPEND(fleet->arena, refused, v->pending);
                else
                        APPEND(fleet->arena, wanted, v->pending);
        }

        if (wanted.n > 0)
                return most_common(wanted);
        if (refused.n > 0)
                return most_common(refused);
        return most_common(installed);
}

static bool runs(const Member *member, const char *version) {
        return version && streq(member->versions.loaded, version) && !member->slot;
}

static CanaryState canary_state(const Fleet *fleet, const Canary *canary, const char *version) {
        const Member *member = fleet_find_member(fleet, canary->node);

        if (canary->passed)
                return CANARY_PASSED;
        if (!member || member->gone)
                return CANARY_GONE;
        if (member->counts_as_failed || streq(member->state, "failed"))
                return CANARY_FAILED;
        /* One that holds a slot may be rebooting, and the slot's deadline covers that. */
        if (!member->ready && !member->slot)
                return CANARY_SILENT;
        if (fleet->now >= canary_silent_at(canary) && !(member->slot && member->slot->deadline > 0))
                return CANARY_SILENT;
        if (runs(member, version))
                return CANARY_SOAKING;
        return CANARY_UPGRADING;
}

static PoolPhase phase_of(const Fleet *fleet, const FleetPool *pool, MemberRefs members, const Wave *wave) {
        bool has_pending = false;
        bool has_open_canary = false;

        FOREACH(member, members)
                if (member_awaits_upgrade(*member))
                        has_pending = true;
        FOREACH(canary, pool->canaries)
                if (canary->state != CANARY_PASSED)
                        has_open_canary = true;

        if (is_rejected(fleet, pool->version))
                return POOL_REJECTED;
        if (has_open_canary && !wave_has_passed(wave))
                return POOL_CANARIES;
        if (pool->upgraded == pool->nodes)
                return POOL_DONE;
        if (!has_pending)
                return POOL_NO_UPGRADE;
        if (fleet->rollout.damage)
                return POOL_HELD;
        if (wave_has_passed(wave))
                return POOL_UPGRADING;
        if (pool->waits_for.n > 0)
                return POOL_AFTER;
        return pool->canaries_wanted > 0 ? POOL_CANARIES : POOL_UPGRADING;
}

static FleetPool describe_pool(const Fleet *fleet, const char *name) {
        Arena *arena = fleet->arena;
        _cleanup_(arena_freep) Arena *scratch = arena_new();
        Settings settings = policy_pool_settings(scratch, fleet->parsed_policy, name);
        MemberRefs members = members_of(fleet, name);
        FleetPool pool = {
                .name = name,
                .version = target_of(fleet, members),
                .nodes = members.n,
                .canaries_wanted = settings.canaries,
                .soak_seconds = settings.soak / USEC_PER_SEC,
                .max_unavailable = limit_for(settings.max_unavailable, members.n),
        };

        if (strings_contain(expedited_drivers(arena, fleet->expedited), pool.version))
                pool.soak_seconds = 0;

        FOREACH(member, members) {
                if (runs(*member, pool.version))
                        pool.upgraded++;
                if ((*member)->slot)
                        pool.out++;
        }

        const Wave *wave = rollout_find_wave(&fleet->rollout, name, pool.version);
        if (wave)
                FOREACH(canary, wave->canaries)
                        APPEND(arena, pool.canaries,
                               { .node = canary->node, .state = canary_state(fleet, canary, pool.version) });

        if (wave_has_passed(wave))
                pool.width = MIN(wave->width, pool.max_unavailable);
        else if (settings.canaries == 0)
                pool.width = pool.max_unavailable;

        FOREACH(earlier, settings.after)
                if (!streq(*earlier, name) &&
                    !wave_has_passed(rollout_find_wave(&fleet->rollout, *earlier, pool.version)))
                        APPEND(arena, pool.waits_for, arena_strdup(arena, *earlier));

        pool.phase = phase_of(fleet, &pool, members, wave);
        if (pool.phase != POOL_AFTER)
                pool.waits_for = (Strings){};
        return pool;
}

static FleetPools fleet_pools(const Fleet *fleet) {
        FleetPools pools = {};
        Strings names = {};

        FOREACH(member, fleet->members)
                if (!member->gone)
                        strings_add(fleet->arena, &names, member->pool);
        strings_sort(names);

        FOREACH(name, names)
                APPEND(fleet->arena, pools, describe_pool(fleet, *name));
        return pools;
}

bool pools_have_soaking_canary(FleetPools pools) {
        FOREACH(pool, pools)
                FOREACH(canary, pool->canaries)
                        if (pool->phase == POOL_CANARIES && canary->state == CANARY_SOAKING)
                                return true;
        return false;
}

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
                                    "Fix the cause on %s, then run: `lockstepctl fleet retry %s`. To give it back as "
                                    "it is: `lockstepctl fleet cancel %s`.",
                                    member->name, member->name, member->name);
        return arena_printf(arena, "To go on without %s: `lockstepctl fleet release %s`.", member->name, member->name);
}

/* The nodes whose failures have halted the rollout; none while there are too few of them. */
static Strings halting_nodes(const Fleet *fleet) {
        Strings failed = {};

        FOREACH(member, fleet->members)
                if (member->counts_as_failed)
                        APPEND(fleet->arena, failed, member->name);
        return failed.n >= fleet->halt_after ? failed : (Strings){};
}

static FleetState rollout_of(const Fleet *fleet, FleetPools pools, const char **ret_reason) {
        Arena *arena = fleet->arena;
        Strings failed = halting_nodes(fleet);
        size_t busy = 0;
        size_t moving = 0;
        size_t waiting = 0;

        if (!fleet->policy) {
                *ret_reason = "Nodes only report. Run: `lockstepctl manifest | kubectl apply -f -`.";
                return FLEET_NOT_ENROLLED;
        }

        FOREACH(member, fleet->members) {
                if (member->slot)
                        busy++;
                else if (streq(member->state, "waiting"))
                        waiting++;

                if (member->slot && member->blockers.n == 0)
                        moving++;
        }

        if (failed.n > 0) {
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
                *ret_reason = arena_printf(arena, "%s. To go on: `lockstepctl fleet resume`.",
                                           or_else(paused, "No reason was given"));
                return FLEET_PAUSED;
        }

        if (fleet->mistake) {
                *ret_reason = arena_printf(arena, "%s.", fleet->mistake);
                return FLEET_MISCONFIGURED;
        }

        *ret_reason =
                arena_printf(arena, "Nodes: %zu. With a slot: %zu. Waiting: %zu.", fleet->members.n, busy, waiting);
        if (busy > moving)
                *ret_reason = arena_printf(arena, "%s Blocked with a slot: %zu.", *ret_reason, busy - moving);

        if (moving > 0 || pools_have_soaking_canary(pools))
                return FLEET_RUNNING;
        if (busy > 0 || waiting > 0)
                return FLEET_WAITING;
        return FLEET_IDLE;
}

static void warn(Arena *arena, FleetOutput *output, const char *code, bool holds_rollout, const char *message) {
        APPEND(arena, output->warnings, { .code = code, .message = message, .holds_rollout = holds_rollout });
}

const char *fleet_explain_failed_version(Arena *arena, const char *version) {
        return arena_printf(arena,
                            "The rollout of %s has stopped. To try it again: `lockstepctl fleet approve "
                            "%s`. To give it up: `lockstepctl fleet reject %s`.",
                            version, version, version);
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
                        warn(arena, output, "version-failed", true, fleet_explain_failed_version(arena, version));
                if (running.n > 0)
                        warn(arena, output, "rejected-version-runs", false,
                             arena_printf(arena,
                                          "The rejected driver %s still runs on %s. To go back: `lockstepctl fleet "
                                          "rollback NODE`.",
                                          version, strings_abridge(arena, running)));
        }
}

static const FleetPool *find_pool(FleetPools pools, const char *name) {
        FOREACH(pool, pools)
                if (streq(pool->name, name))
                        return pool;
        return NULL;
}

static void warn_of_order(const Fleet *fleet, FleetOutput *output, const FleetPool *pool, const Settings *settings,
                          const char *name) {
        Arena *arena = fleet->arena;
        const char *stall = pool_explain_stall(arena, settings, &fleet->rollout, name, pool->version, fleet->now);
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
        else if (stall)
                warn(arena, output, "pool-stalled", true, stall);
}

static const char *explain_silence(const Fleet *fleet, const FleetPool *pool, const char *node) {
        if (fleet_find_member(fleet, node)->ready) {
                const Wave *wave = rollout_find_wave(&fleet->rollout, pool->name, pool->version);

                return canary_explain_silence(fleet->arena, wave_find_canary(wave, node));
        }

        return arena_printf(fleet->arena,
                            "The canary %s is not Ready, and its pool waits for it. If the driver is not the cause: "
                            "`lockstepctl fleet release %s`.",
                            node, node);
}

static void warn_of_pool(const Fleet *fleet, FleetOutput *output, const FleetPool *pool) {
        _cleanup_(arena_freep) Arena *scratch = arena_new();
        Settings settings = policy_pool_settings(scratch, fleet->parsed_policy, pool->name);

        FOREACH(earlier, pool->waits_for)
                warn_of_order(fleet, output, pool, &settings, *earlier);

        FOREACH(canary, pool->canaries)
                if (pool->phase == POOL_CANARIES && canary->state == CANARY_SILENT)
                        warn(fleet->arena, output, "silent-canary", true, explain_silence(fleet, pool, canary->node));
}

static void warn_of_domain(const Fleet *fleet, FleetOutput *output, const char *domain) {
        Arena *arena = fleet->arena;
        Strings versions = {};
        Strings hosts = {};

        FOREACH(member, fleet->members) {
                const char *loaded = member->versions.loaded;

                if (!streq(member->domain, domain) || !loaded || strings_contain(versions, loaded))
                        continue;

                APPEND(arena, versions, loaded);
                APPEND(arena, hosts, arena_printf(arena, "%s runs %s", member->name, loaded));
        }

        if (versions.n > 1)
                warn(arena, output, "domain-split", false,
                     arena_printf(arena,
                                  "The NVLink domain %s has several drivers, so jobs that span its hosts may fail: %s.",
                                  domain, strings_abridge(arena, hosts)));
}

static void warn_of_domains(const Fleet *fleet, FleetOutput *output) {
        Strings domains = {};

        FOREACH(member, fleet->members)
                if (member->domain)
                        strings_add(fleet->arena, &domains, member->domain);

        FOREACH(domain, domains)
                warn_of_domain(fleet, output, *domain);
}

static void add_warnings(const Fleet *fleet, FleetOutput *output) {
        Arena *arena = fleet->arena;
        const char *damage = fleet->rollout.damage;
        bool damage_is_reason = output->rollout == FLEET_HALTED && halting_nodes(fleet).n == 0;

        if (damage && !damage_is_reason)
                warn(arena, output, "rollout-damaged", false, damage);

        if (!rollout_can_reject(&fleet->rollout) || !rollout_has_room(&fleet->rollout, fleet->now))
                warn(arena, output, "rollout-full", false, rollout_explain_limit(arena, &fleet->rollout));

        const char *cycle = fleet->policy ? policy_find_cycle(arena, fleet->policy->data) : NULL;
        if (cycle)
                warn(arena, output, "pool-cycle", has_pool_in(output->pools, POOL_AFTER), cycle);

        FOREACH(pool, output->pools)
                warn_of_pool(fleet, output, pool);
        warn_of_rejections(fleet, output);
        warn_of_domains(fleet, output);
}

FleetOutput fleet_summarize(const Fleet *fleet, const char *only_node) {
        FleetOutput output = { .pools = fleet_pools(fleet),
                               .expedited = fleet->expedited,
                               .damage = fleet->rollout.damage };

        output.rollout = rollout_of(fleet, output.pools, &output.reason);

        FOREACH(rejection, fleet->rollout.rejections)
                if (!rejection->approved)
                        APPEND(fleet->arena, output.rejected, *rejection);

        FOREACH(member, fleet->members)
                if (!only_node || streq(only_node, member->name))
                        APPEND(fleet->arena, output.nodes, *member);

        add_warnings(fleet, &output);
        return output;
}
