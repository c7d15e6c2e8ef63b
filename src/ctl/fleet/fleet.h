#pragma once

/* lockstepctl fleet. command.c reads the command line, and each other file has one job below. */

#include "core/fleet/kubernetes/versions.h"
#include "ctl/ctl.h"
#include "ctl/fleet/schema.h"
#include "ctl/schemas.h"
#include "kube/blocking-client.h"
#include "slurm/client.h"

#define NOT_ENROLLED "The cluster is not enrolled. Run: lockstepctl manifest | kubectl apply -f -"

/* A node, or a slot whose Node is gone. */
typedef struct Member {
        const char *name, *pool, *verdict, *state, *reason;
        const Slot *slot;
        bool cordoned, ready, counts_as_failed;
        bool gone;
        bool has_request; /* that it has not taken yet */
        NodeVersions versions;
        uint64_t bridged_since; /* in seconds; 0 if it is not bridged */
        Outlook outlook;
        Strings blockers; /* their codes */
} Member;

/* What the API server said at one time. */
typedef struct Fleet {
        Arena *arena;
        const Policy *policy; /* NULL if the cluster is not enrolled */
        Objects slots;
        Rollout rollout;
        LIST(Member) members; /* those that hold the rollout up come first */
        uint64_t halt_after;  /* the lowest of any pool */
        const char *mistake;  /* the first in any node's settings */
} Fleet;

static inline bool member_awaits_upgrade(const Member *member) {
        return member->versions.pending && !streq(member->versions.pending, member->versions.loaded);
}

/* read.c */
int fleet_read(Arena *arena, BlockingClient *api, Fleet *ret, Error *error);
int fleet_read_slots(Arena *arena, BlockingClient *api, Objects *ret, Error *error);
const Member *fleet_find_member(const Fleet *fleet, const char *name);
/* For --node. It logs its error. The name may be NULL. */
int fleet_check_member(const Fleet *fleet, const char *name);

/* rollout.c: the rollout's ConfigMap. */
int fleet_read_rollout(Arena *arena, BlockingClient *api, Rollout *ret, Error *error);
/* An empty reason keeps that of a rejection that stands. */
int fleet_reject(Arena *arena, BlockingClient *api, const char *version, const char *reason, Error *error);
int fleet_approve(Arena *arena, BlockingClient *api, const char *version, Error *error);
/* Gives 1 if the node was a canary that had not passed, and 0 if not. */
int fleet_dismiss_canary(Arena *arena, BlockingClient *api, const char *node, Error *error);

/* pools.c */
FleetPools fleet_pools(const Fleet *fleet);
bool pools_have_soaking_canary(FleetPools pools);

/* summary.c. `only_node`, if set, limits the list of nodes. All else is still that of the whole fleet. */
FleetOutput fleet_summarize(const Fleet *fleet, const char *only_node);

/* print.c */
void fleet_print(const Invocation *in, const FleetOutput *output);
void fleet_print_summary(Arena *arena, const FleetOutput *output);
/* With only the nodes that hold a slot or need a person. */
void fleet_print_progress(Arena *arena, const FleetOutput *output);

/* These log their errors, and return an exit status. */

/* follow.c */
int fleet_watch(const Invocation *in, BlockingClient *api);
int fleet_wait(const Invocation *in, BlockingClient *api);

/* request.c: through the Node's annotation. */
int fleet_request(const Invocation *in, BlockingClient *api, Verb verb, const char *node);

/* slurm.c: the same from Slurm's nodes and reservations. */
int fleet_slurm_show(const Invocation *in);
int fleet_slurm_release(const Invocation *in, const char *node);
SlurmClient fleet_slurm_client(const Invocation *in);
