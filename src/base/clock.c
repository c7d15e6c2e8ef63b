#include <inttypes.h>

#include "base/clock.h"
#include "base/text.h"

usec_t usec_from_timespec(struct timespec time) {
        return time.tv_sec < 0 ? 0 : (usec_t) time.tv_sec * USEC_PER_SEC + (usec_t) time.tv_nsec / 1000;
}

usec_t clock_now(clockid_t clock) {
        struct timespec time = {};

        clock_gettime(clock, &time);
        return usec_from_timespec(time);
}

usec_t back_off(uint64_t failures, usec_t first, usec_t most) {
        for (; failures > 1 && first < most; failures--)
                first *= 2;
        return MIN(first, most);
}

static usec_t unit_length(const char *unit) {
        static const struct {
                const char *names;
                usec_t length;
        } units[] = {
                { "us usec", 1 },
                { "ms msec", USEC_PER_MSEC },
                { "s sec second seconds", USEC_PER_SEC },
                { "m min minute minutes", USEC_PER_MINUTE },
                { "h hr hour hours", USEC_PER_HOUR },
                { "d day days", USEC_PER_DAY },
                { "w week weeks", 7 * USEC_PER_DAY },
                { "M month months", 2629800 * USEC_PER_SEC },
                { "y year years", 31557600 * USEC_PER_SEC },
        };

        FOREACH_ELEMENT(u, units)
                if (matches(or_else(unit, "s"), u->names))
                        return u->length;
        return 0;
}

int timespan_parse(const char *text, usec_t *ret) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        double total = 0;

        if (streq(text, "infinity")) {
                *ret = USEC_INFINITY;
                return 0;
        }

        do {
                size_t n = strspn(text, "0123456789.");
                char *end;

                double value = strtod(arena_strndup(arena, text, n), &end);
                if (n == 0 || *end != '\0')
                        return -EINVAL;
                text += n + strspn(text + n, " \t");

                n = strcspn(text, "0123456789. \t");
                usec_t unit = unit_length(arena_strndup(arena, text, n));
                if (unit == 0)
                        return -EINVAL;
                text += n + strspn(text + n, " \t");

                total += value * (double) unit;
        } while (*text);

        if (total >= (double) USEC_INFINITY)
                return -ERANGE;

        *ret = (usec_t) total;
        return 0;
}

const char *timespan_format(Arena *arena, usec_t span) {
        uint64_t s = span / USEC_PER_SEC;

        if (s < 60)
                return arena_printf(arena, "%" PRIu64 "s", s);
        if (s < 3600 && s % 60 == 0)
                return arena_printf(arena, "%" PRIu64 "min", s / 60);
        if (s < 3600)
                return arena_printf(arena, "%" PRIu64 "min %" PRIu64 "s", s / 60, s % 60);
        return arena_printf(arena, "%" PRIu64 "h %" PRIu64 "min", s / 3600, s % 3600 / 60);
}

usec_t timestamp_parse(const char *text) {
        struct tm tm = { .tm_isdst = -1 };

        const char *rest = text ? strptime(text, text[strcspn(text, "T ")] == 'T' ? "%FT%T" : "%F %T", &tm) : NULL;
        if (!rest)
                return 0;

        rest += rest[0] == '.' ? 1 + strspn(rest + 1, "0123456789") : 0;
        bool has_offset = rest[0] != ' ' && strptime(rest, "%z", &tm);
        long offset = tm.tm_gmtoff;

        return usec_from_timespec((struct timespec){ .tv_sec = has_offset ? timegm(&tm) - offset : mktime(&tm) });
}

const char *timestamp_format(Arena *arena, usec_t realtime) {
        time_t seconds = (time_t) (realtime / USEC_PER_SEC);
        struct tm tm;
        char text[64];

        if (!localtime_r(&seconds, &tm) || strftime(text, sizeof text, "%a %F %T %Z", &tm) == 0)
                return "n/a";
        return arena_strdup(arena, text);
}

const char *timestamp_format_iso(Arena *arena, usec_t realtime) {
        time_t seconds = (time_t) (realtime / USEC_PER_SEC);
        char text[32] = "";
        struct tm tm;

        if (gmtime_r(&seconds, &tm))
                strftime(text, sizeof text, "%FT%TZ", &tm);
        return arena_strdup(arena, text);
}
