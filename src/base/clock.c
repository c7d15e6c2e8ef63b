#include <inttypes.h>

#include "base/clock.h"
#include "base/text.h"

#define NSEC_PER_USEC 1000
/* systemd's averages: 30.44 and 365.25 days. */
#define USEC_PER_MONTH (2629800 * USEC_PER_SEC)
#define USEC_PER_YEAR (31557600 * USEC_PER_SEC)
#define BLANKS " \t"

usec_t usec_from_timespec(struct timespec time) {
        if (time.tv_sec < 0)
                return 0;
        return (usec_t) time.tv_sec * USEC_PER_SEC + (usec_t) time.tv_nsec / NSEC_PER_USEC;
}

usec_t clock_now(clockid_t clock) {
        struct timespec time = {};

        clock_gettime(clock, &time);
        return usec_from_timespec(time);
}

usec_t back_off(uint64_t failures, usec_t first, usec_t most) {
        usec_t delay = first;

        for (uint64_t i = 1; i < failures && delay < most; i++)
                delay *= 2;
        return MIN(delay, most);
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
                { "M month months", USEC_PER_MONTH },
                { "y year years", USEC_PER_YEAR },
        };

        FOREACH_ELEMENT(u, units)
                if (matches(or_else(unit, "s"), u->names))
                        return u->length;
        return 0;
}

/* Reads one number with its unit, such as "30min", and moves the cursor to the next. */
static int timespan_parse_term(Arena *arena, const char **cursor, double *ret_usec) {
        const char *text = *cursor;
        char *end;

        size_t n = strspn(text, DIGITS ".");
        if (n == 0)
                return -EINVAL;

        double value = strtod(arena_strndup(arena, text, n), &end);
        if (*end != '\0')
                return -EINVAL;
        text += n;
        text += strspn(text, BLANKS);

        n = strcspn(text, DIGITS "." BLANKS);
        usec_t unit = unit_length(arena_strndup(arena, text, n));
        if (unit == 0)
                return -EINVAL;
        text += n;
        text += strspn(text, BLANKS);

        *cursor = text;
        *ret_usec = value * (double) unit;
        return 0;
}

int timespan_parse(const char *text, usec_t *ret) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        double total = 0;

        assert(text);

        if (streq(text, "infinity")) {
                *ret = USEC_INFINITY;
                return 0;
        }

        do {
                double term;

                int r = timespan_parse_term(arena, &text, &term);
                if (r < 0)
                        return r;
                total += term;
        } while (*text);

        if (total >= (double) USEC_INFINITY)
                return -ERANGE;

        *ret = (usec_t) total;
        return 0;
}

const char *timespan_format(Arena *arena, usec_t span) {
        static const struct {
                const char *name;
                usec_t length;
        } parts[] = {
                { "d", 24 * USEC_PER_HOUR },
                { "h", USEC_PER_HOUR },
                { "min", USEC_PER_MINUTE },
                { "s", USEC_PER_SEC },
        };
        size_t i = 0;

        if (span == USEC_INFINITY)
                return "infinity";
        if (span < USEC_PER_MINUTE)
                return arena_printf(arena, "%" PRIu64 "s", span / USEC_PER_SEC);

        while (span < parts[i].length)
                i++;

        const char *text = arena_printf(arena, "%" PRIu64 "%s", span / parts[i].length, parts[i].name);
        uint64_t rest = span % parts[i].length / parts[i + 1].length;
        if (rest == 0)
                return text;
        return arena_printf(arena, "%s %" PRIu64 "%s", text, rest, parts[i + 1].name);
}

/* `rest` is what follows the seconds and their fraction. */
static time_t apply_utc_offset(struct tm *tm, const char *rest) {
        if (rest[0] == ' ')
                return mktime(tm);
        if (!strptime(rest, "%z", tm))
                return mktime(tm);

        /* timegm() resets tm_gmtoff. */
        long offset = tm->tm_gmtoff;
        return timegm(tm) - offset;
}

usec_t timestamp_parse(const char *text) {
        struct tm tm = { .tm_isdst = -1 };

        if (!text)
                return 0;

        char separator = text[strcspn(text, "T ")];
        const char *rest = strptime(text, separator == 'T' ? "%FT%T" : "%F %T", &tm);
        if (!rest)
                return 0;

        if (rest[0] == '.')
                rest += 1 + strspn(rest + 1, DIGITS);

        return usec_from_timespec((struct timespec){ .tv_sec = apply_utc_offset(&tm, rest) });
}

const char *timestamp_format(Arena *arena, usec_t realtime) {
        time_t seconds = (time_t) (realtime / USEC_PER_SEC);
        struct tm tm;
        char text[64];

        if (!localtime_r(&seconds, &tm))
                return "n/a";
        if (strftime(text, sizeof text, "%a %F %T %Z", &tm) == 0)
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
