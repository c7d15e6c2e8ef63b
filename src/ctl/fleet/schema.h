#pragma once

/* What lockstepctl fleet --json prints. A member's name here is part of the interface. */

#include "base/codec.h"
#include "core/fleet/kubernetes/versions.h"
#include "core/repair/outlook.h"

typedef enum FleetState {
        FLEET_IDLE,
        FLEET_WAITING,
        FLEET_RUNNING,
        FLEET_PAUSED,
        FLEET_HALTED,
        FLEET_MISCONFIGURED,
        FLEET_NOT_ENROLLED,
} FleetState;

extern const Names fleet_state_names;

typedef struct FleetNode {
        const char *name, *pool, *verdict, *state, *slot;
        bool cordoned, ready;
        const char *reason;
        NodeVersions versions;
        uint64_t bridged_since; /* in seconds; 0 if it is not bridged */
        Outlook outlook;
        Strings blockers; /* their codes */
} FleetNode;

typedef LIST(FleetNode) FleetNodes;

typedef enum CanaryState {
        CANARY_UPGRADING,
        CANARY_SOAKING,
        CANARY_PASSED,
        CANARY_FAILED,
        CANARY_SILENT, /* its Node is not Ready */
        CANARY_GONE,
} CanaryState;

typedef enum PoolPhase {
        POOL_DONE,
        POOL_NO_UPGRADE, /* its nodes differ, but nothing waits behind a gate */
        POOL_AFTER,
        POOL_CANARIES,
        POOL_UPGRADING,
        POOL_REJECTED,
        POOL_HELD, /* by a damaged rollout */
} PoolPhase;

extern const Names canary_state_names, pool_phase_names;

typedef struct FleetCanary {
        const char *node;
        CanaryState state;
} FleetCanary;

typedef struct FleetPool {
        const char *name;
        const char *version; /* that it is going to; NULL if no node has told of any */
        PoolPhase phase;
        uint64_t nodes, upgraded, out;
        LIST(FleetCanary) canaries;
        uint64_t canaries_wanted, soak_seconds;
        uint64_t width; /* 0 until the canaries have passed */
        uint64_t max_unavailable;
        Strings waits_for;
} FleetPool;

typedef LIST(FleetPool) FleetPools;

typedef struct FleetWarning {
        const char *code, *message;
        bool holds_rollout; /* until a person acts */
} FleetWarning;

typedef struct FleetOutput {
        FleetState rollout;
        const char *reason;
        FleetNodes nodes;
        FleetPools pools;
        LIST(FleetRejection) rejected;
        const char *damage;
        LIST(FleetWarning) warnings;
} FleetOutput;

extern const Schema fleet_output_schema;
