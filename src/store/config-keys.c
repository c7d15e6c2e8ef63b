#include "store/config-keys.h"
#include "core/diagnose/driver.h"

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
                        return "unit names, with spaces between them";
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
                return "never, when-needed or always";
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
        if (zone_exists(value)) {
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
                        return "containers' names, with spaces between them";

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
                        return "pools' names, with spaces between them";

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

#define MEMBER(member) offsetof(Settings, member), sizeof(((Settings *) NULL)->member)
#define KEY(section, name, fallback, parse, member, scope) \
        { section, name, fallback, parse, MEMBER(member), scope, .is_new = false }
#define NEW_KEY(section, name, fallback, parse, member, scope) \
        { section, name, fallback, parse, MEMBER(member), scope, .is_new = true }
#define MOVED_KEY(section, name, fallback, parse, member, scope) \
        { section, name, fallback, parse, MEMBER(member), scope, .has_moved = true }

static const Key keys[] = {
        KEY("Repair", "Mode", "auto", parse_mode, mode, SCOPE_ANYWHERE),
        KEY("Repair", "Reboot", "never", parse_reboot, reboot, SCOPE_ANYWHERE),
        KEY("Repair", "FollowRebootRequired", "no", parse_bool, follow_reboot_required, SCOPE_ANYWHERE),
        KEY("Repair", "Window", NULL, parse_windows, calendar.windows, SCOPE_ANYWHERE),
        KEY("Repair", "Blackout", NULL, parse_blackouts, calendar.blackouts, SCOPE_ANYWHERE),
        KEY("Repair", "TimeZone", "", parse_zone, time_zone, SCOPE_ANYWHERE),
        KEY("Repair", "RepairWhenIdle", "no", parse_bool, repair_when_idle, SCOPE_ANYWHERE),
        KEY("Repair", "StopUnits", NULL, parse_units, stop_units, SCOPE_ANYWHERE),
        KEY("Repair", "StopContainers", NULL, parse_containers, stop_containers, SCOPE_ANYWHERE),
        KEY("Repair", "ValidateTimeout", "10min", parse_span, validate_timeout, SCOPE_ANYWHERE),
        NEW_KEY("Repair", "Verify", "yes", parse_bool, verify, SCOPE_ANYWHERE),
        NEW_KEY("Repair", "RestoreSettings", "yes", parse_bool, restore_settings, SCOPE_ANYWHERE),
        NEW_KEY("Repair", "Bridge", "no", parse_bool, bridge, SCOPE_ANYWHERE),
        NEW_KEY("Repair", "Fence", "no", parse_bool, fence, SCOPE_ANYWHERE),
        NEW_KEY("Repair", "WaitForJobs", "infinity", parse_span, wait_for_jobs, SCOPE_ANYWHERE),
        NEW_KEY("Repair", "DrainTimeout", "30min", parse_span, drain_timeout, SCOPE_ANYWHERE),
        KEY("Packages", "Upgrades", "follow", parse_upgrades, upgrades, SCOPE_ANYWHERE),
        NEW_KEY("Packages", "Version", "", parse_version, version, SCOPE_ANYWHERE),
        NEW_KEY("Packages", "MinAge", "0", parse_span, min_age, SCOPE_ANYWHERE),
        NEW_KEY("Packages", "Rollback", "auto", parse_rollback, rollback, SCOPE_ANYWHERE),
        /* The policy cannot say how it is to be found, and a kubeconfig can name a program to run as root. */
        KEY("Kubernetes", "Enabled", "auto", parse_enabled, kubernetes, SCOPE_HOST),
        KEY("Kubernetes", "Kubeconfig", "", parse_path, kubeconfig, SCOPE_HOST),
        KEY("Kubernetes", "NodeName", "", parse_node_name, node_name, SCOPE_HOST),
        MOVED_KEY("Kubernetes", "Fence", "no", parse_bool, fence, SCOPE_ANYWHERE),
        MOVED_KEY("Kubernetes", "WaitForJobs", "infinity", parse_span, wait_for_jobs, SCOPE_ANYWHERE),
        KEY("Kubernetes", "WaitForPods", "", parse_selector, wait_for_pods, SCOPE_ANYWHERE),
        NEW_KEY("Kubernetes", "EvictPods", "", parse_selector, evict_pods, SCOPE_ANYWHERE),
        MOVED_KEY("Kubernetes", "DrainTimeout", "30min", parse_span, drain_timeout, SCOPE_ANYWHERE),
        KEY("Kubernetes", "EvictBarePods", "no", parse_bool, evict_bare_pods, SCOPE_ANYWHERE),
        KEY("Kubernetes", "DeleteEmptyDirData", "no", parse_bool, delete_empty_dir_data, SCOPE_ANYWHERE),
        NEW_KEY("Slurm", "Enabled", "auto", parse_enabled, slurm, SCOPE_HOST),
        NEW_KEY("Slurm", "NodeName", "", parse_name, slurm_node_name, SCOPE_HOST),

        KEY("Fleet", "MaxUnavailable", "1", parse_limit, max_unavailable, SCOPE_FLEET),
        KEY("Fleet", "PoolLabel", "", parse_label, pool_label, SCOPE_ALL_POOLS),
        KEY("Fleet", "HaltAfterFailures", "1", parse_count, halt_after_failures, SCOPE_FLEET),
        NEW_KEY("Fleet", "Canaries", "1", parse_canaries, canaries, SCOPE_POLICY),
        NEW_KEY("Fleet", "Soak", "0", parse_span, soak, SCOPE_POLICY),
        NEW_KEY("Fleet", "After", NULL, parse_pools, after, SCOPE_POLICY),
        NEW_KEY("Fleet", "Pool", DEFAULT_POOL, parse_name, pool, SCOPE_NO_KUBERNETES),
        NEW_KEY("Fleet", "LockURL", "", parse_url, lock_url, SCOPE_NO_KUBERNETES),
        NEW_KEY("Fleet", "LockID", "", parse_name, lock_id, SCOPE_NO_KUBERNETES),
        KEY("Metrics", "TextfileDirectory", "", parse_path, textfile_directory, SCOPE_ANYWHERE),
};

const Keys config_keys = { keys, ELEMENTSOF(keys) };
