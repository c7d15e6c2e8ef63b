#include "core/upgrade/fleet-rejections.h"
#include "core/upgrade/rejection.h"

const FleetRejection *rejection_in_force(const Rollout *rollout, const Record *record, const char *version) {
        const FleetRejection *fleet = rollout_find_rejection(rollout, version);

        if (!fleet || fleet->approved || strings_contain(record->approved, fleet->id))
                return NULL;
        return fleet;
}

static Rejection copy_of(Arena *arena, const FleetRejection *fleet) {
        Rejection copy = {
                .version = fleet->version,
                .reason = fleet->reason,
                .for_fleet = true,
                .fleet_id = fleet->id,
                .has_failed = fleet->has_failed,
        };

        if (fleet->node)
                copy.reason = arena_printf(arena, "on %s, %s", fleet->node, fleet->reason);
        return copy;
}

static void follow(Decision *d, const FleetRejection *fleet) {
        Record *r = &d->next;
        const Rejection *own = rejection_find(r, fleet->version);

        /* One that the fleet has not heard of yet is news, which no earlier approval covers. */
        if (fleet->approved) {
                if (own && own->fleet_id)
                        rejection_drop(d->arena, r, fleet->version);
                return;
        }

        if (!own) {
                if (!strings_contain(r->approved, fleet->id))
                        rejection_add(d->arena, r, copy_of(d->arena, fleet));
                return;
        }

        if (own->for_fleet && !streq(own->fleet_id, fleet->id)) {
                Rejection told = *own;

                told.fleet_id = fleet->id;
                rejection_replace(d->arena, r, told);
        }
}

void rejections_follow_fleet(Decision *d) {
        FOREACH(fleet, d->f->cluster.rollout.rejections) {
                follow(d, fleet);
                if (fleet->approved && strings_contain(d->next.approved, fleet->id))
                        d->next.approved = strings_without(d->arena, d->next.approved, fleet->id);
        }
}

void rejections_tell_fleet(Decision *d, Rollout *rollout) {
        FOREACH(own, d->next.rejections) {
                const FleetRejection *known = rollout_find_rejection(rollout, own->version);

                if (!own->for_fleet || (known && !known->approved))
                        continue;

                FleetRejection fleet = {
                        .id = own->fleet_id,
                        .version = own->version,
                        .reason = own->reason,
                        .has_failed = own->has_failed,
                };
                if (!own->fleet_id) {
                        fleet.id = arena_printf(d->arena, "%s-%s", d->f->fresh_id, own->version);
                        fleet.node = d->f->cluster.node_name;
                }

                /* If there is no room, it stays untold, and this node keeps its slot. */
                rollout_reject(d->arena, rollout, fleet, &(Error){});
        }
}
