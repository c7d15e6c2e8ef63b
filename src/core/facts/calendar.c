#include "core/facts/calendar.h"
#include "base/text.h"

#define DAY ((int64_t) 24 * 3600)
#define EVERY_DAY 0x7fU
/* 1970 began on one. */
#define THURSDAY 3

static int weekday_parse(const char *name) {
        static const char *const days[] = { "mon monday",    "tue tues tuesday",
                                            "wed wednesday", "thu thur thurs thursday",
                                            "fri friday",    "sat saturday",
                                            "sun sunday" };

        for (int day = 0; day < 7; day++)
                if (matches(name, days[day]))
                        return day;
        return -EINVAL;
}

/* Cuts "a..b" in two, and returns b. With no separator, both ends are the word. */
static const char *cut_range(char *word, const char *separator) {
        char *at = strstr(word, separator);

        if (!at)
                return word;
        *at = '\0';
        return at + strlen(separator);
}

static int days_parse(char *word, unsigned *days) {
        int last = weekday_parse(cut_range(word, strstr(word, "..") ? ".." : "-")), day = weekday_parse(word);

        if (day < 0 || last < 0)
                return -EINVAL;

        for (; day != last; day = (day + 1) % 7)
                *days |= 1U << day;
        *days |= 1U << last;
        return 0;
}

static int64_t time_of_day_parse(const char *text) {
        if (!matches(text, "[0-9]:[0-5][0-9] [01][0-9]:[0-5][0-9] 2[0-3]:[0-5][0-9] 24:00"))
                return -EINVAL;
        return strtol(text, NULL, 10) * 3600 + strtol(strchr(text, ':') + 1, NULL, 10) * 60;
}

static int hours_parse(char *word, Window *window) {
        int64_t end = time_of_day_parse(cut_range(word, strstr(word, "..") ? ".." : "-")),
                start = time_of_day_parse(word);

        /* "2:00-2:00" could mean never, or always. */
        if (start < 0 || end < 0 || start == DAY || start == end)
                return -EINVAL;

        window->start = start;
        window->length = end > start ? end - start : end + DAY - start;
        return 0;
}

int windows_parse(Arena *arena, const char *text, Windows *windows) {
        Strings words = text_split(arena, text_lower(arena, text), WHITESPACE ",");
        Window window = { .days = EVERY_DAY };
        Windows parsed = {};
        bool awaits_hours = false;

        FOREACH(item, words) {
                char *word = arena_strdup(arena, *item);
                bool is_hours = matches(word, "[0-9]*");

                if (!is_hours && !awaits_hours)
                        window.days = 0;
                if ((is_hours ? hours_parse(word, &window) : days_parse(word, &window.days)) < 0)
                        return -EINVAL;
                if (is_hours)
                        APPEND(arena, parsed, window);
                awaits_hours = !is_hours;
        }

        /* Days alone are whole days. After hours, they are more likely "2:00-5:00 Sat", which must not open all week.
         */
        if (words.n == 0 || (awaits_hours && parsed.n > 0))
                return -EINVAL;
        if (awaits_hours)
                APPEND(arena, parsed, { window.days, 0, DAY });

        FOREACH(each, parsed)
                APPEND(arena, *windows, *each);
        return 0;
}

static int64_t date_parse(const char *text) {
        struct tm tm = {};

        if (!matches(text, "[12][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]") || !strptime(text, "%Y-%m-%d", &tm))
                return -EINVAL;

        /* timegm() makes the 30th of February a day in March. */
        int day = tm.tm_mday;
        time_t time = timegm(&tm);
        return time < 0 || tm.tm_mday != day ? -EINVAL : time / DAY;
}

int blackouts_parse(Arena *arena, const char *text, Blackouts *blackouts) {
        Strings words = text_split(arena, text, WHITESPACE ",");
        Blackouts parsed = {};

        FOREACH(item, words) {
                char *word = arena_strdup(arena, *item);
                int64_t last = date_parse(cut_range(word, "..")), first = date_parse(word);

                if (first < 0 || last < first)
                        return -EINVAL;
                APPEND(arena, parsed, { first, last });
        }

        FOREACH(each, parsed)
                APPEND(arena, *blackouts, *each);
        return words.n > 0 ? 0 : -EINVAL;
}

/* Local times are seconds since 1970 on the zone's wall clock. */
static int64_t window_opening(const Window *window, int64_t local) {
        /* From yesterday, whose window may reach past midnight. */
        for (int64_t day = local / DAY - 1;; day++)
                if (window->days & 1U << (day + 7 + THURSDAY) % 7 && day * DAY + window->start + window->length > local)
                        return MAX(day * DAY + window->start, local);
}

static int64_t local_opening(const Calendar *calendar, int64_t local) {
        for (int64_t before = -1; before != local;) {
                int64_t soonest = calendar->windows.n > 0 ? INT64_MAX : local;

                FOREACH(window, calendar->windows) {
                        int64_t opening = window_opening(window, local);

                        soonest = MIN(soonest, opening);
                }

                before = local;
                local = soonest;
                FOREACH(blackout, calendar->blackouts)
                        if (local / DAY >= blackout->first && local / DAY <= blackout->last)
                                local = (blackout->last + 1) * DAY;
        }
        return local;
}

static int64_t offset_at(Zone zone, usec_t time) {
        int64_t seconds = 0;

        FOREACH(offset, zone)
                if (offset->from <= time)
                        seconds = offset->seconds;
        return seconds;
}

static usec_t offset_end(Zone zone, usec_t time) {
        FOREACH(offset, zone)
                if (offset->from > time)
                        return offset->from;
        return USEC_INFINITY;
}

static int64_t local_time(Zone zone, usec_t time) {
        int64_t local = (int64_t) (time / USEC_PER_SEC) + offset_at(zone, time);

        return MAX(local, 0);
}

usec_t calendar_next_opening(const Calendar *calendar, Zone zone, usec_t now) {
        for (usec_t time = now;; time = offset_end(zone, time)) {
                int64_t local = local_time(zone, time), wait = local_opening(calendar, local) - local;
                usec_t opening = wait == 0 ? time : (time / USEC_PER_SEC + (usec_t) wait) * USEC_PER_SEC;

                if (opening < offset_end(zone, time))
                        return opening;
        }
}

usec_t calendar_next_edge(const Calendar *calendar, Zone zone, usec_t now) {
        usec_t opening = calendar_next_opening(calendar, zone, now), change = offset_end(zone, now);
        int64_t time_of_day = local_time(zone, now) % DAY, wait = DAY - time_of_day;

        if (opening > now)
                return opening;

        FOREACH(window, calendar->windows) {
                int64_t end = (window->start + window->length) % DAY;

                if (end > time_of_day)
                        wait = MIN(wait, end - time_of_day);
        }
        return MIN((now / USEC_PER_SEC + (usec_t) wait) * USEC_PER_SEC, change);
}

const char *calendar_format(Arena *arena, Zone zone, usec_t time) {
        int minutes = (int) (offset_at(zone, time) / 60);
        time_t local = local_time(zone, time);
        char text[64] = "";
        struct tm tm;

        if (gmtime_r(&local, &tm))
                strftime(text, sizeof text, "%a %F %R", &tm);
        return arena_printf(arena, "%s %c%02d:%02d", text, minutes < 0 ? '-' : '+', abs(minutes) / 60,
                            abs(minutes) % 60);
}
