#include "base/paths.h"
#include "base/root.h"
#include "host/packages/apt-origins.h"
#include "host/packages/manager.h"

/* It sorts late, so that no "#clear" in another file comes after it. */
#define GATE_FILE "/etc/apt/apt.conf.d/99gpu-lockstep-gate"
#define ARCHIVES CACHE_DIRECTORY "/apt"

#define GATE_HEADER \
        "// Written by gpu-lockstep for Upgrades=gate, and removed with it. Only unattended-upgrades reads this.\n"

#define DPKG_FORMAT "${db:Status-Want} ${db:Status-Status} ${Package} ${Architecture} ${Version}\\n"
enum { COLUMN_WANT, COLUMN_STATUS, COLUMN_NAME, COLUMN_ARCHITECTURE, COLUMN_VERSION, N_COLUMNS };

static Packages packages_parse(Arena *arena, Strings lines, Strings native) {
        Packages packages = {};

        FOREACH(line, lines) {
                Strings words = text_split(arena, *line, " ");
                if (words.n != N_COLUMNS)
                        continue;
                if (matches(words.items[COLUMN_STATUS], "config-files not-installed"))
                        continue;

                Package package = {
                        .name = words.items[COLUMN_NAME],
                        .version = words.items[COLUMN_VERSION],
                        .held = streq(words.items[COLUMN_WANT], "hold"),
                };

                const char *architecture = words.items[COLUMN_ARCHITECTURE];
                bool foreign = !streq(architecture, "all") && !strings_contain(native, architecture);
                if (foreign)
                        package.name = arena_printf(arena, "%s:%s", package.name, architecture);

                APPEND(arena, packages, package);
        }
        return packages;
}

/* -ENOENT if this host has no dpkg. */
static int query_dpkg(Arena *arena, Packages *ret, Error *error) {
        Strings native = {};
        Strings lines = {};

        Strings words = strings_of(arena, ARGV("dpkg", "--print-architecture"));
        int r = package_query(arena, words, PACKAGE_QUERY_TIMEOUT, &native, error);
        if (r < 0)
                return r;

        words = strings_of(arena, ARGV("dpkg-query", "--show", ("--showformat=" DPKG_FORMAT)));
        r = package_query(arena, words, PACKAGE_QUERY_TIMEOUT, &lines, error);
        if (r < 0)
                return r;

        *ret = packages_parse(arena, lines, native);
        return 0;
}

static int list(Arena *arena, Packages *ret, Error *error) {
        Packages packages = {};

        int r = query_dpkg(arena, &packages, error);
        if (r < 0 && r != -ENOENT)
                return r;

        *ret = packages;
        return 0;
}

static const char *gate_text(Arena *arena, Packages gated) {
        const char *text = GATE_HEADER;
        Strings patterns = {};

        FOREACH(package, gated)
                strings_add(arena, &patterns, package_pattern(arena, package->name, true));

        for (size_t i = 0; i < patterns.n; i++)
                text = arena_printf(arena, "%sUnattended-Upgrade::Package-Blacklist::" APT_GATE_TAG "%zu \"%s\";\n",
                                    text, i, patterns.items[i]);
        return text;
}

static int gate_remove(Error *error) {
        int r = unlink(GATE_FILE);
        if (r < 0 && errno != ENOENT)
                return fail(error, negative_errno(), "cannot remove " GATE_FILE ": %m");
        return 0;
}

static int gate(Arena *arena, Packages gated, Error *error) {
        if (gated.n == 0)
                return gate_remove(error);

        const char *text = gate_text(arena, gated);
        Bytes old = {};

        /* A file that cannot be read is replaced. */
        file_read(arena, GATE_FILE, MEBIBYTE, &old);
        if (streq(old.data, text))
                return 0;

        int r = file_replace(GATE_FILE, text, 0644);
        if (r < 0)
                return fail(error, r, "cannot write " GATE_FILE ": %s", describe_errno(r));
        return 0;
}

static Strings command(Arena *arena, Run run, Strings requests) {
        Strings words = strings_of(arena, ARGV("apt-get", "-qy"));

        /* The downloads have a folder of their own, out of reach of "apt clean" and with no need for apt's locks. */
        mkdir_parents(ARCHIVES "/partial/");
        APPEND(arena, words, "-oDir::Cache::Archives=" ARCHIVES);
        APPEND(arena, words, "-oAPT::Get::AutomaticRemove=false");

        switch (run) {
        case RUN_SIMULATE:
                APPEND(arena, words, "-oDebug::NoLocking=true");
                APPEND(arena, words, "--simulate");
                break;
        case RUN_DOWNLOAD:
                APPEND(arena, words, "-oDebug::NoLocking=true");
                APPEND(arena, words, "--download-only");
                break;
        case RUN_INSTALL:
                APPEND(arena, words, "-oDpkg::Use-Pty=false");
                APPEND(arena, words, "-oDpkg::Options::=--force-confdef");
                APPEND(arena, words, "-oDpkg::Options::=--force-confold");
                break;
        }

        APPEND(arena, words, "install");
        APPEND(arena, words, "--");
        strings_extend(arena, &words, requests);
        return words;
}

/* "Inst NAME [OLD] (NEW ORIGINS [ARCH])", "Remv NAME [OLD]". A new package has no [OLD]. */
static Change change_parse(Arena *arena, const char *line) {
        Change change = { .name = text_word(arena, line, 1) };
        size_t next_word = 2;

        const char *old = startswith(text_word(arena, line, next_word), "[");
        if (old) {
                change.from = arena_strndup(arena, old, strcspn(old, "]"));
                next_word++;
        }

        if (startswith(line, "Inst ")) {
                change.to = text_word(arena, line, next_word);
                if (change.to[0] == '(')
                        change.to++;
        }
        return change;
}

static bool is_change_line(const char *line) {
        return startswith(line, "Inst ") || startswith(line, "Remv ") || startswith(line, "Purg ");
}

Changes apt_simulation_parse(Arena *arena, Strings lines) {
        Changes changes = {};

        FOREACH(line, lines)
                if (is_change_line(*line))
                        APPEND(arena, changes, change_parse(arena, *line));
        return changes;
}

static int simulate(Arena *arena, Packages installed, Strings requests, Changes *ret, Error *error) {
        Strings lines;

        int r = package_query(arena, command(arena, RUN_SIMULATE, requests), PACKAGE_QUERY_TIMEOUT, &lines, error);
        if (r < 0)
                return r;

        *ret = apt_simulation_parse(arena, lines);
        return 0;
}

static int read_policy(Arena *arena, Strings names, Strings *ret, Error *error) {
        Strings words = strings_of(arena, ARGV("apt-cache", "policy", "--"));

        strings_extend(arena, &words, names);
        return package_query(arena, words, PACKAGE_QUERY_TIMEOUT, ret, error);
}

/* apt takes dependencies from any origin. For each one that would come from an origin that the rules do not allow, this
 * adds a request for a version that they do allow. Returns how many requests it added. */
static int constrain_dependencies(Arena *arena, const AptRules *rules, Strings *requests, Error *error) {
        Strings names = {};
        Strings policy;
        Changes changes;
        int n_added = 0;

        int r = simulate(arena, (Packages){}, *requests, &changes, error);
        if (r < 0)
                return r;

        FOREACH(change, changes)
                APPEND(arena, names, change->name);

        r = read_policy(arena, names, &policy, error);
        if (r < 0)
                return r;

        FOREACH(change, changes) {
                if (change->from && apt_rules_forbid_name(rules, change->name))
                        return fail(error, -EPERM,
                                    "it would change %s, which is in Unattended-Upgrade::Package-Blacklist",
                                    change->name);
                if (!change->to)
                        continue;

                bool allowed = apt_best_version(arena, rules, policy, change->name, change->to);
                if (allowed)
                        continue;

                const char *version = apt_best_version(arena, rules, policy, change->name, NULL);
                if (!version)
                        return fail(error, -EPERM,
                                    "it needs %s %s, which is in no origin that unattended-upgrades may use",
                                    change->name, change->to);

                APPEND(arena, *requests, arena_printf(arena, "%s=%s", change->name, version));
                n_added++;
        }
        return n_added;
}

static int choose(Arena *arena, Packages gated, Strings *ret_requests, Error *error) {
        Strings names = {};
        Strings requests = {};
        Strings policy;
        AptRules rules;

        int r = apt_rules_read(arena, &rules, error);
        if (r < 0)
                return r;

        FOREACH(package, gated)
                if (!package->held && apt_rules_allow_name(&rules, package->name))
                        APPEND(arena, names, package->name);

        r = read_policy(arena, names, &policy, error);
        if (r < 0)
                return r;

        FOREACH(name, names) {
                const char *version = apt_best_version(arena, &rules, policy, *name, NULL);
                if (version)
                        APPEND(arena, requests, arena_printf(arena, "%s=%s", *name, version));
        }

        /* Each round names at least one more package, so this ends. */
        while (requests.n > 0) {
                r = constrain_dependencies(arena, &rules, &requests, error);
                if (r < 0)
                        return r;
                if (r == 0)
                        break;
        }

        *ret_requests = requests;
        return 0;
}

static Strings automatic(Arena *arena) {
        Strings words = strings_of(arena, ARGV("apt-mark", "showauto"));
        Strings names = {};

        int r = package_query(arena, words, PACKAGE_QUERY_TIMEOUT, &names, &(Error){});
        if (r < 0)
                return (Strings){};
        return names;
}

/* apt marks a package that is requested by name as manually installed, and autoremove would never remove it. */
static void mark_automatic(Arena *arena, Strings names) {
        Strings words = strings_of(arena, ARGV("apt-mark", "auto", "--"));

        strings_extend(arena, &words, names);
        package_query(arena, words, PACKAGE_QUERY_TIMEOUT, &(Strings){}, &(Error){});
}

const PackageManager apt_manager = {
        .name = "apt",
        .list = list,
        .gate = gate,
        .choose = choose,
        .simulate = simulate,
        .command = command,
        .automatic = automatic,
        .mark_automatic = mark_automatic,
};
