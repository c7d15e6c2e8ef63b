#include "core/upgrade/ages.h"

/* A clock before 2024 has not been set yet. */
#define EARLIEST_WALL (1704067200 * USEC_PER_SEC)

/* Within a boot, setting the clock changes no age. Across boots, only the wall clock can tell. */
static usec_t time_between(Moment then, Moment now) {
        if (streq(then.boot_id, now.boot_id) && now.uptime >= then.uptime)
                return now.uptime - then.uptime;

        /* At least this boot has passed. */
        if (then.wall < EARLIEST_WALL || now.wall < then.wall)
                return now.uptime;
        return now.wall - then.wall;
}

static const Age *age_of(const Ages *ages, const char *version) {
        FOREACH(known, ages->versions)
                if (streq(known->version, version))
                        return known;
        return NULL;
}

void ages_advance(Arena *arena, Ages *ages, Moment now, Strings on_offer) {
        usec_t passed = time_between(ages->at, now);

        ages->at = now;
        FOREACH(known, ages->versions)
                known->age = MIN(known->age + passed, USEC_INFINITY - 1);

        FOREACH(version, on_offer)
                if (!age_of(ages, *version))
                        APPEND(arena, ages->versions, { .version = *version });
}

usec_t ages_find(const Ages *ages, const char *version) {
        const Age *known = age_of(ages, version);

        return known ? known->age : 0;
}
