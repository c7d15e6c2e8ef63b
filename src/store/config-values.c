#include "store/config-values.h"
#include "core/diagnose/driver.h"
#include "core/facts/settings.h"
#include "core/upgrade/choice.h"
#include "store/spelling.h"

/* Every decision searches the calendar, so it has to stay small. The message in limit_calendar() has this number. */
#define CALENDAR_ENTRIES_MAX 1000
/* Each is listed in the rollout's ConfigMap. The message in parse_canaries() has this number. */
#define CANARIES_MAX 100
/* The message in parse_name() has this number. */
#define NAME_LENGTH_MAX 64
/* A name with a comma, a slash, a quote or anything unprintable in it. */
#define BAD_NAMES "*[,/\"']* *[![:graph:]]*"

static const char *parse_bool(Arena *arena, const char *value, void *target) {
        int r = parse_boolean(value);
        if (r < 0)
                return "yes or no";

        *(bool *) target = r > 0;
        return NULL;
}

static const char *parse_enabled(Arena *arena, const char *value, void *target) {
        Answer *enabled = target;

        if (streq(text_lower(arena, value), "auto")) {
                *enabled = ANSWER_UNKNOWN;
                return NULL;
        }

        int r = parse_boolean(value);
        if (r < 0)
                return "yes, no or auto";

        *enabled = answer(r > 0);
        return NULL;
}

static const char *parse_mode(Arena *arena, const char *value, void *target) {
        Mode *mode = target;

        if (streq(value, "auto"))
                *mode = MODE_AUTO;
        else if (streq(value, "report"))
                *mode = MODE_REPORT;
        else
                return "auto or report";
        return NULL;
}

static const char *parse_span(Arena *arena, const char *value, void *target) {
        if (timespan_parse(value, target) < 0)
                return "a time span such as 10min, or infinity";
        return NULL;
}

static const char *parse_count(Arena *arena, const char *value, void *target) {
        uint64_t n;

        int r = parse_number(value, &n);
        if (r < 0 || n == 0 || n > INT32_MAX)
                return "a number from 1 up";

        *(uint64_t *) target = n;
        return NULL;
}

static const char *parse_path(Arena *arena, const char *value, void *target) {
        if (value[0] != '/')
                return "an absolute path";

        *(const char **) target = value;
        return NULL;
}

static const char *parse_node_name(Arena *arena, const char *value, void *target) {
        if (matches(value, "*[!a-z0-9.-]*"))
                return "a Node's name";

        *(const char **) target = value;
        return NULL;
}

static const char *parse_units(Arena *arena, const char *value, void *target) {
        Strings names = text_split(arena, value, WHITESPACE);

        FOREACH(name, names) {
                if (matches(*name, BAD_NAMES))
                        return "a list of unit names";
                /* As systemctl does. */
                if (!matches(*name, "*.service *.socket *.scope *.timer *.path *.target *.slice *[*]"))
                        *name = arena_printf(arena, "%s.service", *name);
        }
        strings_extend(arena, target, names);
        return NULL;
}

static const char *parse_selector(Arena *arena, const char *value, void *target) {
        if (selector_parse(arena, value, target) < 0)
                return "a label selector such as team=ml,tier!=dev";
        return NULL;
}

static const char *parse_reboot(Arena *arena, const char *value, void *target) {
        Reboot *reboot = target;

        if (streq(value, "never"))
                *reboot = REBOOT_NEVER;
        else if (streq(value, "when-needed"))
                *reboot = REBOOT_WHEN_NEEDED;
        else if (streq(value, "always"))
                *reboot = REBOOT_ALWAYS;
        else
                return "never, when-needed or always (when-needed reboots only if a reload would not do)";
        return NULL;
}

static const char *parse_upgrades(Arena *arena, const char *value, void *target) {
        Upgrades *upgrades = target;

        if (streq(value, "follow"))
                *upgrades = UPGRADES_FOLLOW;
        else if (streq(value, "gate"))
                *upgrades = UPGRADES_GATE;
        else
                return "follow or gate";
        return NULL;
}

static const char *parse_version(Arena *arena, const char *value, void *target) {
        const char **version = target;

        if (version_is_valid(value))
                *version = value;
        else if (matches(value, "[1-9][0-9][0-9] [1-9][0-9][0-9].[*]"))
                *version = arena_printf(arena, "%.3s.*", value);
        else
                return "a driver's version such as 580.95.05, or a branch such as 580.*";
        return NULL;
}

static const char *parse_rollback(Arena *arena, const char *value, void *target) {
        RollbackMode *mode = target;

        if (parse_boolean(value) == 0) {
                *mode = ROLLBACK_NO;
                return NULL;
        }

        int r = value_of(&rollback_mode_names, text_lower(arena, value));
        if (r < 0)
                return "auto, required or no";

        *mode = (RollbackMode) r;
        return NULL;
}

static const char *limit_calendar(size_t *n_entries) {
        if (*n_entries <= CALENDAR_ENTRIES_MAX)
                return NULL;

        *n_entries = CALENDAR_ENTRIES_MAX;
        return "at most 1000 entries in all";
}

static const char *parse_windows(Arena *arena, const char *value, void *target) {
        if (windows_parse(arena, value, target) < 0)
                return "days and then hours, such as Mon..Fri 2:00-5:00";
        return limit_calendar(&((Windows *) target)->n);
}

static const char *parse_blackouts(Arena *arena, const char *value, void *target) {
        if (blackouts_parse(arena, value, target) < 0)
                return "dates that exist, the earlier first, such as 2026-12-24..2027-01-02";
        return limit_calendar(&((Blackouts *) target)->n);
}

static const char *parse_zone(Arena *arena, const char *value, void *target) {
        if (zone_find(arena, value)) {
                *(const char **) target = value;
                return NULL;
        }

        const char *nearest = text_nearest(arena, value, zone_names(arena));
        if (nearest)
                return arena_printf(arena, "a known zone (did you mean %s?)", nearest);
        return "one of the zones in timedatectl list-timezones";
}

static const char *parse_containers(Arena *arena, const char *value, void *target) {
        Strings names = text_split(arena, value, WHITESPACE);

        FOREACH(name, names)
                if (matches(*name, BAD_NAMES))
                        return "a list of container names";

        strings_extend(arena, target, names);
        return NULL;
}

static const char *parse_limit(Arena *arena, const char *value, void *target) {
        static const char expected[] = "a number from 1 up, or from 1% to 100%";
        Limit limit = { .percent = endswith(value, "%") };

        if (limit.percent)
                value = arena_strndup(arena, value, strlen(value) - 1);

        if (parse_count(arena, value, &limit.number))
                return expected;
        if (limit.percent && limit.number > 100)
                return expected;

        *(Limit *) target = limit;
        return NULL;
}

static const char *parse_label(Arena *arena, const char *value, void *target) {
        if (matches(value, "*[!A-Za-z0-9._/-]* [!A-Za-z0-9]* *[!A-Za-z0-9] */*/*"))
                return "the key of a node label";

        *(const char **) target = value;
        return NULL;
}

static const char *parse_canaries(Arena *arena, const char *value, void *target) {
        uint64_t n;

        int r = parse_number(value, &n);
        if (r < 0 || n > CANARIES_MAX)
                return "a number from 0 to 100";

        *(uint64_t *) target = n;
        return NULL;
}

/* A pool's name is the value of a node label. */
static const char *parse_pools(Arena *arena, const char *value, void *target) {
        Strings names = text_split(arena, value, WHITESPACE);

        FOREACH(name, names)
                if (matches(*name, "*[!A-Za-z0-9._-]* [!A-Za-z0-9]* *[!A-Za-z0-9]"))
                        return "a list of pool names";

        FOREACH(name, names)
                strings_add(arena, target, *name);
        return NULL;
}

/* It becomes part of a reservation's name, and of a command that a person may paste. */
static const char *parse_name(Arena *arena, const char *value, void *target) {
        if (matches(value, "*[!A-Za-z0-9._-]* [!A-Za-z0-9]*") || strlen(value) > NAME_LENGTH_MAX)
                return "one name of at most 64 letters, digits, dots, dashes and underscores";

        *(const char **) target = value;
        return NULL;
}

static const char *parse_url(Arena *arena, const char *value, void *target) {
        size_t length = strlen(value);

        if (!matches(text_lower(arena, value), "http://[!/]* https://[!/]*"))
                return "a URL that begins with http:// or https://";

        /* The URL is shown to everybody, so it must not hold a password. */
        if (matches(value, "*[@?#\"']* *[![:graph:]]*"))
                return "a URL with no user, query, quote or space in it";

        while (value[length - 1] == '/')
                length--;
        value = arena_strndup(arena, value, length);

        if (matches(value, "*/v1 */v1/pre-reboot */v1/steady-state"))
                return "the server's URL without /v1 and what follows it";

        *(const char **) target = value;
        return NULL;
}

const ValueType bool_type = { .parse = parse_bool };
const ValueType enabled_type = { .parse = parse_enabled };
const ValueType mode_type = { .parse = parse_mode, .respell = spelling_of_keyword };
const ValueType span_type = { .parse = parse_span, .respell = spelling_of_span };
const ValueType count_type = { .parse = parse_count };
const ValueType path_type = { .parse = parse_path };
const ValueType node_name_type = { .parse = parse_node_name };
const ValueType units_type = { .parse = parse_units, .respell = spelling_of_names };
const ValueType selector_type = { .parse = parse_selector, .respell = spelling_of_selector };
const ValueType reboot_type = { .parse = parse_reboot, .respell = spelling_of_reboot };
const ValueType upgrades_type = { .parse = parse_upgrades, .respell = spelling_of_keyword };
const ValueType version_type = { .parse = parse_version };
const ValueType rollback_type = { .parse = parse_rollback };
const ValueType windows_type = { .parse = parse_windows, .respell = spelling_of_calendar };
const ValueType blackouts_type = { .parse = parse_blackouts, .respell = spelling_of_calendar };
const ValueType zone_type = { .parse = parse_zone, .respell = spelling_of_zone };
const ValueType containers_type = { .parse = parse_containers, .respell = spelling_of_names };
const ValueType limit_type = { .parse = parse_limit, .respell = spelling_of_limit };
const ValueType label_type = { .parse = parse_label };
const ValueType canaries_type = { .parse = parse_canaries };
const ValueType pools_type = { .parse = parse_pools, .respell = spelling_of_names };
const ValueType name_type = { .parse = parse_name };
const ValueType url_type = { .parse = parse_url };
