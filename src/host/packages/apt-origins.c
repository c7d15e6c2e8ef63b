#include <fnmatch.h>
#include <regex.h>

#include "host/packages/apt-origins.h"
#include "host/packages/manager.h"

#define SECTION "Unattended-Upgrade::"
/* Stands in for an escaped separator while a text is split at that separator. */
#define PLACEHOLDER "\1"
/* In the output of "apt-cache policy", for the details of a package list and for the versions of a package. */
#define INDENT "     "
#define INSTALLED_MARK " *** "

/* What apt knows of where a package list comes from. */
typedef struct Source {
        const char *release; /* "v=12,o=Debian,a=stable,..." */
        const char *site;
} Source;

/* A setting is dumped as KEY "value"; and a list's item as KEY::TAG "value"; apt's keys ignore case. */
static bool line_sets_key(const char *line, const char *key) {
        if (strncasecmp(line, key, strlen(key)) != 0)
                return false;

        /* The gate's own items are not the administrator's settings. */
        const char *rest = line + strlen(key);
        if (startswith(rest, "::" APT_GATE_TAG))
                return false;
        return matches(rest, "::* ?\"*");
}

/* NULL if the line has no value, or an empty one. */
static const char *line_value(Arena *arena, const char *line) {
        static const char end[] = "\";";

        const char *quote = strchr(line, '"');
        if (!quote)
                return NULL;

        const char *value = quote + 1;
        if (!endswith(value, end) || streq(value, end))
                return NULL;
        return arena_strndup(arena, value, strlen(value) - strlen(end));
}

Strings apt_config_values(Arena *arena, Strings dump, const char *key) {
        Strings values = {};

        FOREACH(line, dump) {
                if (!line_sets_key(*line, key))
                        continue;

                const char *value = line_value(arena, *line);
                if (value)
                        APPEND(arena, values, value);
        }
        return values;
}

/* Whether the text starts like ",o=". */
static bool starts_field(const char *text) {
        return text[0] == ',' && text[1] != '\0' && text[2] == '=';
}

/* "" if the release has no such field. */
static const char *release_field(Arena *arena, const char *release, const char *letter) {
        /* A comma in a value is printed as it is, so a field ends only where another begins. The added field "x" ends
         * the last one. */
        const char *fields = arena_printf(arena, ",%s,x=", release);
        const char *start = arena_printf(arena, ",%s=", letter);

        assert(!streq(letter, "x"));

        const char *found = strstr(fields, start);
        if (!found)
                return "";

        const char *value = found + strlen(start);
        size_t n = 0;
        while (!starts_field(value + n))
                n++;
        return arena_strndup(arena, value, n);
}

/* By a name that Origins-Pattern may use. NULL for any other name. */
static const char *source_field(Arena *arena, const Source *source, const char *name) {
        static const struct {
                const char *letter, *names;
        } fields[] = {
                { "o", "o origin" },    { "l", "l label" },    { "a", "a suite archive" },
                { "c", "c component" }, { "n", "n codename" },
        };

        if (streq(name, "site"))
                return source->site;

        FOREACH_ELEMENT(field, fields)
                if (matches(name, field->names))
                        return release_field(arena, source->release, field->letter);
        return NULL;
}

/* A term is NAME=GLOB. */
static bool term_matches(Arena *arena, const char *term, const Source *source) {
        const char *equals = strchr(term, '=');
        if (!equals)
                return false;

        const char *name = text_trim(arena, arena_strndup(arena, term, (size_t) (equals - term)));
        const char *value = source_field(arena, source, name);
        if (!value)
                return false;

        const char *glob = text_replace(arena, text_trim(arena, equals + 1), PLACEHOLDER, ",");
        return fnmatch(glob, value, 0) == 0;
}

static bool origin_matches(Arena *arena, const char *pattern, const Source *source) {
        Strings terms = text_split(arena, text_replace(arena, pattern, "\\,", PLACEHOLDER), ",");

        FOREACH(term, terms)
                if (!term_matches(arena, *term, source))
                        return false;
        return terms.n > 0;
}

/* " 500 http://host/debian bookworm/main amd64 Packages" without its priority. */
static const char *file_of(Arena *arena, const char *line) {
        const char *trimmed = text_trim(arena, line);

        return text_trim(arena, trimmed + strcspn(trimmed, " "));
}

/* "apt-cache policy" has a line for each package list, with indented details below it. The pins come last. */
static Strings allowed_files(Arena *arena, Strings origins, Strings policy) {
        Strings files = {};
        size_t i = 0;

        while (i < policy.n && !startswith(policy.items[i], "Pinned")) {
                const char *file = file_of(arena, policy.items[i]);
                Source source = { .release = "", .site = "" };

                for (i++; i < policy.n && startswith(policy.items[i], INDENT); i++) {
                        source.release = or_else(startswith(policy.items[i], INDENT "release "), source.release);
                        source.site = or_else(startswith(policy.items[i], INDENT "origin "), source.site);
                }

                FOREACH(origin, origins)
                        if (origin_matches(arena, *origin, &source))
                                strings_add(arena, &files, file);
        }
        return files;
}

/* Turns an item of Allowed-Origins into a pattern. It is "Ubuntu:noble-security", or has a space for the colon. */
static const char *legacy_origin(Arena *arena, const char *text) {
        text = text_replace(arena, text, "\\:", PLACEHOLDER);
        text = text_replace(arena, text, ",", "\\,");

        const char *separator = strchr(text, ':') ? ":" : " ";
        size_t n = strcspn(text, separator);
        const char *origin = arena_strndup(arena, text, n);
        const char *archive = or_else(startswith(text + n, separator), "");

        const char *pattern = arena_printf(arena, "o=%s,a=%s", origin, archive);
        return text_replace(arena, pattern, PLACEHOLDER, ":");
}

AptRules apt_rules_parse(Arena *arena, Strings dump, Strings policy, const char *distro_id, const char *codename) {
        Strings legacy = apt_config_values(arena, dump, SECTION "Allowed-Origins");
        AptRules rules = {
                .origins = apt_config_values(arena, dump, SECTION "Origins-Pattern"),
                .blacklist = apt_config_values(arena, dump, SECTION "Package-Blacklist"),
                .whitelist = apt_config_values(arena, dump, SECTION "Package-Whitelist"),
        };

        FOREACH(origin, legacy)
                APPEND(arena, rules.origins, legacy_origin(arena, *origin));

        FOREACH(origin, rules.origins) {
                *origin = text_replace(arena, *origin, "${distro_id}", distro_id);
                *origin = text_replace(arena, *origin, "${distro_codename}", codename);
        }

        rules.allowed_files = allowed_files(arena, rules.origins, policy);
        return rules;
}

/* Fails unless the program prints at least one line. */
static int query(Arena *arena, const char *const *argv, Strings *ret_lines, Error *error) {
        Strings lines = {};

        int r = package_query(arena, strings_of(arena, argv), PACKAGE_QUERY_TIMEOUT, &lines, error);
        if (r < 0)
                return r;
        if (lines.n == 0)
                return fail(error, -EPROTO, "%s prints nothing", argv[0]);

        *ret_lines = lines;
        return 0;
}

static int lsb_release(Arena *arena, const char *option, const char **ret, Error *error) {
        Strings lines = {};

        int r = query(arena, ARGV("lsb_release", option), &lines, error);
        if (r < 0)
                return r;

        /* Warnings may come before the answer. */
        *ret = lines.items[lines.n - 1];
        return 0;
}

int apt_rules_read(Arena *arena, AptRules *ret, Error *error) {
        const char *distro_id = NULL;
        const char *codename = NULL;
        Strings dump = {};
        Strings policy = {};

        if (!program_find(arena, "unattended-upgrade"))
                return fail(error, -ENOENT,
                            "unattended-upgrades is not installed, and its settings say which origins to take");

        int r = query(arena, ARGV("apt-config", "dump"), &dump, error);
        if (r < 0)
                return r;

        r = query(arena, ARGV("apt-cache", "policy"), &policy, error);
        if (r < 0)
                return r;

        r = lsb_release(arena, "-si", &distro_id, error);
        if (r < 0)
                return r;

        r = lsb_release(arena, "-sc", &codename, error);
        if (r < 0)
                return r;

        *ret = apt_rules_parse(arena, dump, policy, distro_id, codename);
        return 0;
}

/* The pattern is a regular expression of Python's, and matches from the start. Unknown if only Python can read it. */
static Answer pattern_matches(const char *pattern, const char *name) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        const char *posix = arena_printf(arena, "^(%s)", text_replace(arena, pattern, "\\d", "[0-9]"));
        regex_t regex;

        if (regcomp(&regex, posix, REG_EXTENDED | REG_NOSUB) != 0)
                return ANSWER_UNKNOWN;

        int r = regexec(&regex, name, 0, NULL, 0);
        regfree(&regex);
        return answer(r == 0);
}

bool apt_rules_forbid_name(const AptRules *rules, const char *name) {
        FOREACH(pattern, rules->blacklist)
                if (pattern_matches(*pattern, name) != ANSWER_NO)
                        return true;
        return false;
}

bool apt_rules_allow_name(const AptRules *rules, const char *name) {
        if (apt_rules_forbid_name(rules, name))
                return false;
        if (rules->whitelist.n == 0)
                return true;

        FOREACH(pattern, rules->whitelist)
                if (pattern_matches(*pattern, name) == ANSWER_YES)
                        return true;
        return false;
}

/* The indented lines below "NAME:". */
static Strings policy_of_package(Arena *arena, Strings policy, const char *name) {
        const char *heading = arena_printf(arena, "%s:", name);
        Strings lines = {};
        size_t i = 0;

        while (i < policy.n && !streq(policy.items[i], heading))
                i++;
        for (i++; i < policy.n && policy.items[i][0] == ' '; i++)
                APPEND(arena, lines, policy.items[i]);
        return lines;
}

/* The lists that have a version are indented further than the version. */
static bool is_version_line(const char *line) {
        const char *rest = startswith(line, INDENT);

        return rest && rest[0] != ' ';
}

static long priority_at(Arena *arena, const char *line, size_t word) {
        return strtol(text_word(arena, line, word), NULL, 10);
}

const char *apt_best_version(Arena *arena, const AptRules *rules, Strings policy, const char *name, const char *only) {
        Strings lines = policy_of_package(arena, policy, name);
        const char *version = NULL;
        const char *best = NULL;
        long priority = 0;
        long best_priority = 0;

        /* The newest versions come first, each as "VERSION PRIORITY" with its lists below it. */
        FOREACH(line, lines) {
                /* The rest is older than what is installed. A pin may hold the package where it is. */
                if (startswith(*line, INSTALLED_MARK)) {
                        if (priority_at(arena, *line, 2) > best_priority)
                                return NULL;
                        return best;
                }

                if (is_version_line(*line)) {
                        version = text_word(arena, *line, 0);
                        priority = priority_at(arena, *line, 1);

                        /* A phased update is taken only once it is offered to every machine. */
                        if (strstr(*line, "(phased"))
                                version = NULL;
                        continue;
                }

                if (!version || priority <= best_priority)
                        continue;
                if (only && !streq(version, only))
                        continue;
                if (!strings_contain(rules->allowed_files, file_of(arena, *line)))
                        continue;

                best = version;
                best_priority = priority;
        }
        return best;
}
