#include "core/facts/rollout.h"
#include "base/codec.h"
#include "core/diagnose/revision.h"
#include "core/facts/cluster.h"

#define FORMAT 1
/* These keep it far below the mebibyte that a ConfigMap holds. */
#define REJECTIONS_MAX 500
#define WAVES_PER_POOL 8

#define SELF FleetRejection
static const Schema rejection_schema =
        SCHEMA(STRING(id), STRING(version), STRING(reason), STRING(node), BOOL(has_failed), BOOL(approved));
#undef SELF

#define SELF Canary
static const Schema canary_schema = SCHEMA(STRING(node), STRING(uid), BOOL(passed));
#undef SELF

#define SELF Wave
static const Schema wave_schema =
        SCHEMA(STRING(pool), STRING(version), OBJECTS(canaries, canary_schema), NUMBER(width), STRINGS(finished));
#undef SELF

#define SELF Rollout
static const Schema rollout_schema = SCHEMA(OBJECTS(rejections, rejection_schema), OBJECTS(waves, wave_schema));
#undef SELF

static int check_wave(const Wave *wave, Error *error) {
        if (!wave->pool || !name_is_valid(wave->version))
                return fail(error, -EBADMSG, "a wave has no pool, or no valid version");

        FOREACH(canary, wave->canaries)
                if (!canary->node || !canary->uid)
                        return fail(error, -EBADMSG, "a canary of the pool %s has no node or no uid", wave->pool);

        if (wave_has_passed(wave) && wave_count_passed(wave) == 0)
                return fail(error, -EBADMSG, "the pool %s has widened, but no canary has passed", wave->pool);
        return 0;
}

static int decode(Arena *arena, const char *text, Rollout *rollout, Error *error) {
        if (!text)
                return fail(error, -EBADMSG, "it has no key " ROLLOUT_KEY);

        int r = codec_parse(arena, &rollout_schema, FORMAT, (Bytes){ text, strlen(text) }, rollout, error);
        if (r < 0)
                return r;

        FOREACH(rejection, rollout->rejections)
                if (!rejection->id || !rejection->reason || !name_is_valid(rejection->version))
                        return fail(error, -EBADMSG, "a rejection has no id, no reason or no valid version");

        FOREACH(wave, rollout->waves) {
                r = check_wave(wave, error);
                if (r < 0)
                        return r;
        }
        return 0;
}

Rollout rollout_parse(Arena *arena, const char *text, const char *revision) {
        Rollout rollout = { .revision = revision };
        Error error;

        int r = decode(arena, text, &rollout, &error);
        if (r >= 0)
                return rollout;

        const char *advice = "Correct it, or delete it to begin again with canaries: `kubectl -n " SLOT_NAMESPACE
                             " delete configmap " ROLLOUT_NAME "`.";
        if (r == -EPROTONOSUPPORT)
                advice = "Upgrade gpu-lockstep here.";

        return (Rollout){
                .revision = revision,
                .damage =
                        arena_printf(arena, "The ConfigMap " SLOT_NAMESPACE "/" ROLLOUT_NAME " cannot be read: %s. %s",
                                     error.message, advice),
        };
}

const char *rollout_format(Arena *arena, const Rollout *rollout) {
        assert(!rollout->damage);

        return codec_format(arena, &rollout_schema, FORMAT, rollout);
}

const FleetRejection *rollout_find_rejection(const Rollout *rollout, const char *version) {
        FOREACH(rejection, rollout->rejections)
                if (streq(rejection->version, version))
                        return rejection;
        return NULL;
}

const Wave *rollout_find_wave(const Rollout *rollout, const char *pool, const char *version) {
        FOREACH(wave, rollout->waves)
                if (streq(wave->pool, pool) && streq(wave->version, version))
                        return wave;
        return NULL;
}

const Canary *wave_find_canary(const Wave *wave, const char *node) {
        FOREACH(canary, wave->canaries)
                if (streq(canary->node, node))
                        return canary;
        return NULL;
}

size_t wave_count_passed(const Wave *wave) {
        size_t n = 0;

        FOREACH(canary, wave->canaries)
                if (canary->passed)
                        n++;
        return n;
}

static const FleetRejection *oldest_approved(const Rollout *rollout) {
        FOREACH(rejection, rollout->rejections)
                if (rejection->approved)
                        return rejection;
        return NULL;
}

static void replace_rejection(Arena *arena, Rollout *rollout, const FleetRejection *old, FleetRejection new) {
        Rollout next = {};

        FOREACH(rejection, rollout->rejections)
                if (rejection != old)
                        APPEND(arena, next.rejections, *rejection);

        APPEND(arena, next.rejections, new);
        rollout->rejections = next.rejections;
}

int rollout_reject(Arena *arena, Rollout *rollout, FleetRejection rejection, Error *error) {
        const FleetRejection *old = rollout_find_rejection(rollout, rejection.version);

        if (!old && rollout->rejections.n >= REJECTIONS_MAX) {
                old = oldest_approved(rollout);
                if (!old)
                        return fail(error, -E2BIG, "%d versions are rejected in the fleet already. Approve one first.",
                                    REJECTIONS_MAX);
        }

        replace_rejection(arena, rollout, old, rejection);
        return 0;
}

int rollout_approve(Arena *arena, Rollout *rollout, const char *version, Error *error) {
        const FleetRejection *old = rollout_find_rejection(rollout, version);
        Rollout next = {};

        if (!old || old->approved)
                return fail(error, -ENOENT,
                            "Driver %s is not rejected in the fleet. To list those that are: `lockstepctl fleet`.",
                            version);

        FleetRejection approved = *old;
        approved.approved = true;
        replace_rejection(arena, rollout, old, approved);

        FOREACH(wave, rollout->waves)
                if (!streq(wave->version, version))
                        APPEND(arena, next.waves, *wave);
        rollout->waves = next.waves;
        return 0;
}

/* The pool's oldest wave, if the pool has no room for another. */
static const Wave *wave_to_forget(const Rollout *rollout, const char *pool) {
        const Wave *oldest = NULL;
        size_t n = 0;

        FOREACH(wave, rollout->waves) {
                if (!streq(wave->pool, pool))
                        continue;
                if (!oldest)
                        oldest = wave;
                n++;
        }
        return n >= WAVES_PER_POOL ? oldest : NULL;
}

void rollout_put_wave(Arena *arena, Rollout *rollout, Wave wave) {
        const Wave *old = rollout_find_wave(rollout, wave.pool, wave.version);
        const Wave *forgotten = old ? NULL : wave_to_forget(rollout, wave.pool);
        Rollout next = {};

        FOREACH(other, rollout->waves)
                if (other == old)
                        APPEND(arena, next.waves, wave);
                else if (other != forgotten)
                        APPEND(arena, next.waves, *other);

        if (!old)
                APPEND(arena, next.waves, wave);
        rollout->waves = next.waves;
}

bool rollout_dismiss_canary(Arena *arena, Rollout *rollout, const char *node, const char *except) {
        const Rollout before = *rollout;
        bool found = false;

        FOREACH(wave, before.waves) {
                const Canary *dismissed = wave_find_canary(wave, node);
                if (!dismissed || dismissed->passed || streq(wave->version, except))
                        continue;

                Wave next = *wave;
                next.canaries = (Canaries){};
                FOREACH(canary, wave->canaries)
                        if (canary != dismissed)
                                APPEND(arena, next.canaries, *canary);

                rollout_put_wave(arena, rollout, next);
                found = true;
        }
        return found;
}
