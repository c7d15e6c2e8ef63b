#include <fnmatch.h>
#include <regex.h>

#include "host/packages/apt-origins.h"
#include "host/packages/manager.h"

#define SECTION "Unattended-Upgrade::"

Strings apt_config_values(Arena *arena, Strings dump, const char *key) {
        Strings values = {};

        /* KEY "value"; for a setting, and KEY::TAG "value"; for a list's items. apt's keys ignore case. */
        FOREACH(line, dump) {
                const char *rest = strncasecmp(*line, key, strlen(key)) == 0 ? *line + strlen(key) : NULL,
                           *value = strchr(*line, '"');

                if (matches(rest, "::* ?\"*") && !startswith(rest, "::" APT_GATE_TAG) && value &&
                    endswith(value + 1, "\";") && strlen(value) > 3)
                        APPEND(arena, values, arena_strndup(arena, value + 1, strlen(value) - 3));
        }
        return values;
}

static const char *replace(Arena *arena, const char *text, const char *old, const char *new) {
        const char *at = strstr(text, old);

        return at ? arena_printf(arena, "%.*s%s%s", (int) (at - text), text, new,
                                 replace(arena, at + strlen(old), old, new)) :
                    text;
}

static const char *field_of(Arena *arena, const char *release, const char *letter) {
        /* A comma in a value is printed as it is, so a field ends only where another begins. */
        const char *fields = arena_printf(arena, ",%s,x=", release),
                   *value = strstr(fields, arena_printf(arena, ",%s=", letter));
        size_t n = 0;

        if (!value)
                return "";
        for (value += 3; value[n] != ',' || value[n + 1] == '\0' || value[n + 2] != '='; n++)
                ;
        return arena_strndup(arena, value, n);
}

static bool origin_matches(Arena *arena, const char *pattern, const char *release, const char *site) {
        static const char *const fields[] = { "o origin", "l label", "a suite archive", "c component", "n codename" };
        Strings terms = text_split(arena, replace(arena, pattern, "\\,", "\1"), ",");

        FOREACH(term, terms) {
                const char *equals = strchr(*term, '=');

                if (!equals)
                        return false;

                const char *name = text_trim(arena, arena_strndup(arena, *term, (size_t) (equals - *term)));
                const char *value = streq(name, "site") ? site : NULL;
                FOREACH_ELEMENT(field, fields)
                        if (matches(name, *field))
                                value = field_of(arena, release, text_word(arena, *field, 0));

                if (!value || fnmatch(replace(arena, text_trim(arena, equals + 1), "\1", ","), value, 0) != 0)
                        return false;
        }
        return terms.n > 0;
}

/* " 500 http://host/debian bookworm/main amd64 Packages" without its priority. */
static const char *file_of(Arena *arena, const char *line) {
        const char *trimmed = text_trim(arena, line);

        return text_trim(arena, trimmed + strcspn(trimmed, " "));
}

static Strings allowed_files(Arena *arena, Strings origins, Strings policy) {
        Strings files = {};

        for (size_t i = 0; i < policy.n && !startswith(policy.items[i], "Pinned"); i++) {
                const char *file = file_of(arena, policy.items[i]), *release = "", *site = "";

                for (; i + 1 < policy.n && startswith(policy.items[i + 1], "     "); i++) {
                        release = or_else(startswith(policy.items[i + 1], "     release "), release);
                        site = or_else(startswith(policy.items[i + 1], "     origin "), site);
                }

                FOREACH(origin, origins)
                        if (origin_matches(arena, *origin, release, site))
                                strings_add(arena, &files, file);
        }
        return files;
}

/* "Ubuntu:noble-security", or with a space for the colon. */
static const char *legacy_origin(Arena *arena, const char *text) {
        const char *plain = replace(arena, replace(arena, text, "\\:", "\1"), ",", "\\,");
        size_t n = strcspn(plain, strchr(plain, ':') ? ":" : " ");

        return replace(arena, arena_printf(arena, "o=%.*s,a=%s", (int) n, plain, plain + n + (plain[n] != '\0')), "\1",
                       ":");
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
        FOREACH(origin, rules.origins)
                *origin = replace(arena, replace(arena, *origin, "${distro_id}", distro_id), "${distro_codename}",
                                  codename);

        rules.allowed_files = allowed_files(arena, rules.origins, policy);
        return rules;
}

int apt_rules_read(Arena *arena, AptRules *ret, Error *error) {
        const char *const *commands[] = { ARGV("apt-config", "dump"), ARGV("apt-cache", "policy"),
                                          ARGV("lsb_release", "-si"), ARGV("lsb_release", "-sc") };
        Strings outputs[ELEMENTSOF(commands)];

        if (!program_find(arena, "unattended-upgrade"))
                return fail(error, -ENOENT,
                            "unattended-upgrades is not installed, and its settings say which origins to take");

        for (size_t i = 0; i < ELEMENTSOF(commands); i++) {
                int r = package_query(arena, strings_of(arena, commands[i]), PACKAGE_QUERY_TIMEOUT, outputs + i, error);
                if (r < 0)
                        return r;
                if (outputs[i].n == 0)
                        return fail(error, -EPROTO, "%s prints nothing", commands[i][0]);
        }

        *ret = apt_rules_parse(arena, outputs[0], outputs[1], outputs[2].items[outputs[2].n - 1],
                               outputs[3].items[outputs[3].n - 1]);
        return 0;
}

/* The patterns are Python's, and match from the start. One that only Python understands gives `in_doubt`. */
static bool is_listed(Strings patterns, const char *name, bool in_doubt) {
        _cleanup_(arena_freep) Arena *arena = arena_new();

        FOREACH(pattern, patterns) {
                regex_t regex;

                if (regcomp(&regex, arena_printf(arena, "^(%s)", replace(arena, *pattern, "\\d", "[0-9]")),
                            REG_EXTENDED | REG_NOSUB) != 0) {
                        if (in_doubt)
                                return true;
                        continue;
                }

                int r = regexec(&regex, name, 0, NULL, 0);
                regfree(&regex);
                if (r == 0)
                        return true;
        }
        return false;
}

bool apt_rules_allow_name(const AptRules *rules, const char *name) {
        return !is_listed(rules->blacklist, name, true) &&
               (rules->whitelist.n == 0 || is_listed(rules->whitelist, name, false));
}

const char *apt_best_version(Arena *arena, const AptRules *rules, Strings policy, const char *name, const char *only) {
        const char *heading = arena_printf(arena, "%s:", name), *version = NULL, *best = NULL;
        long priority = 0, best_priority = 0;
        size_t i = 0;

        while (i < policy.n && !streq(policy.items[i], heading))
                i++;

        /* The newest come first, each with its lists below it. */
        for (i++; i < policy.n && policy.items[i][0] == ' '; i++) {
                const char *line = policy.items[i];

                if (startswith(line, " *** "))
                        return strtol(text_word(arena, line, 2), NULL, 10) > best_priority ? NULL : best;

                if (startswith(line, "     ") && line[5] != ' ') {
                        /* A phased update is not for this machine until it is for all. */
                        version = strstr(line, "(phased") ? NULL : text_word(arena, line, 0);
                        priority = strtol(text_word(arena, line, 1), NULL, 10);
                } else if (version && priority > best_priority && (!only || streq(version, only)) &&
                           strings_contain(rules->allowed_files, file_of(arena, line))) {
                        best = version;
                        best_priority = priority;
                }
        }
        return best;
}
