#include "ctl/fleet/schema.h"

DEFINE_NAMES(fleet_state_names, "idle", "waiting", "running", "paused", "halted", "misconfigured", "not-enrolled");
DEFINE_NAMES(canary_state_names, "upgrading", "soaking", "passed", "failed", "silent", "gone");
DEFINE_NAMES(pool_phase_names, "done", "no-upgrade", "after", "canaries", "upgrading", "rejected", "held");

#define SELF NodeVersions
static const Schema node_versions_schema = SCHEMA(STRING(loaded), STRING(installed), STRING(pending));
#undef SELF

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

#define SELF FleetNode
static const Schema fleet_node_schema =
        SCHEMA(STRING(name), STRING(pool), STRING(verdict), STRING(state), STRING(slot), BOOL(cordoned), BOOL(ready),
               STRING(reason), OBJECT(versions, node_versions_schema), ENUM(outlook, outlook_names),
               NUMBER(bridged_since), STRINGS(blockers));
#undef SELF

#define SELF FleetOutput
const Schema fleet_output_schema =
        SCHEMA(ENUM(rollout, fleet_state_names), STRING(reason), OBJECTS(nodes, fleet_node_schema),
               OBJECTS(pools, fleet_pool_schema), OBJECTS(rejected, fleet_rejection_schema), STRING(damage),
               OBJECTS(warnings, fleet_warning_schema));
#undef SELF
