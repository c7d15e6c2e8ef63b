#include "ctl/fleet/fleet.h"
#include "store/pool-order.h"

typedef LIST(const Member *) Members;

static Members members_of(const Fleet *fleet, const char *pool) {
        Members members = {};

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

                if (count >= best_count) {
                        best = versions.items[i];
                        best_count = count;
                }
        }
        return best;
}

/* Where the pool is going. No object says so, since each node chooses for itself. */
static const char *target_of(const Fleet *fleet, Members members) {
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
        if (runs(member, version))
                return CANARY_SOAKING;
        return CANARY_UPGRADING;
}

static PoolPhase phase_of(const Fleet *fleet, const FleetPool *pool, Members members, const Wave *wave) {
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
        Settings settings = policy_pool_settings(arena, fleet->policy ? fleet->policy->data : (Labels){}, name);
        Members members = members_of(fleet, name);
        FleetPool pool = {
                .name = name,
                .version = target_of(fleet, members),
                .nodes = members.n,
                .canaries_wanted = settings.canaries,
                .soak_seconds = settings.soak / USEC_PER_SEC,
                .max_unavailable = limit_for(settings.max_unavailable, members.n),
        };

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
                        APPEND(arena, pool.waits_for, *earlier);

        pool.phase = phase_of(fleet, &pool, members, wave);
        if (pool.phase != POOL_AFTER)
                pool.waits_for = (Strings){};
        return pool;
}

FleetPools fleet_pools(const Fleet *fleet) {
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
