#pragma once

/* What the nodes of a fleet tell each other about versions: which are rejected, and how far each pool has got. It is
 * one ConfigMap, changed by compare-and-swap. docs/formats.md describes it. */

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"

#define ROLLOUT_NAME "rollout"
#define ROLLOUT_KEY "rollout.json"

typedef struct FleetRejection {
        const char *id; /* tells it from an earlier rejection of the same version */
        const char *version, *reason;
        const char *node; /* on which it failed or was rolled back; NULL if a person rejected it for the fleet */
        bool has_failed;
        bool approved; /* it stays listed, since a rejection that is merely missing is written again */
} FleetRejection;

typedef struct Canary {
        const char *node, *uid;
        bool passed; /* only that node itself says so */
} Canary;

typedef LIST(Canary) Canaries;

/* One version in one pool. */
typedef struct Wave {
        const char *pool, *version;
        Canaries canaries;
        uint64_t width;   /* how many nodes may be out at once; 0 until the canaries have passed */
        Strings finished; /* the nodes that have upgraded at that width */
} Wave;

typedef struct Rollout {
        const char *revision; /* the ConfigMap's resourceVersion; NULL if there is none yet */
        const char *damage;   /* a sentence that says why it cannot be read, and what to do; the lists are empty then */
        LIST(FleetRejection) rejections;
        LIST(Wave) waves; /* the oldest first */
} Rollout;

/* From the value of ROLLOUT_KEY, which may be NULL. Whatever is wrong with it becomes its `damage`. */
Rollout rollout_parse(Arena *arena, const char *text, const char *revision);
const char *rollout_format(Arena *arena, const Rollout *rollout);

/* Approved or not; NULL if it has never been rejected. */
const FleetRejection *rollout_find_rejection(const Rollout *rollout, const char *version);
const Wave *rollout_find_wave(const Rollout *rollout, const char *pool, const char *version);
const Canary *wave_find_canary(const Wave *wave, const char *node);
size_t wave_count_passed(const Wave *wave);

static inline bool wave_has_passed(const Wave *wave) {
        return wave && wave->width > 0;
}

/* These make new lists, so they may be used on a copy of a Rollout that others still read. */

/* Fails only if too many versions are rejected. */
int rollout_reject(Arena *arena, Rollout *rollout, FleetRejection rejection, Error *error);
/* The version begins again with canaries in every pool. Fails if it is not rejected. */
int rollout_approve(Arena *arena, Rollout *rollout, const char *version, Error *error);
/* Adds the wave, or replaces that of its pool and version. */
void rollout_put_wave(Arena *arena, Rollout *rollout, Wave wave);
/* Takes the node out of every wave in which it is a canary that has not passed, but for that of the version `except`,
 * which may be NULL. Returns whether there was any. */
bool rollout_dismiss_canary(Arena *arena, Rollout *rollout, const char *node, const char *except);
