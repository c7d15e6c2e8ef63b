#include "base/paths.h"
#include "base/root.h"
#include "host/packages/apt-origins.h"
#include "host/packages/manager.h"

/* Late, so that no "#clear" comes after it. */
#define GATE_FILE "/etc/apt/apt.conf.d/99gpu-lockstep-gate"
#define ARCHIVES CACHE_DIRECTORY "/apt"

static int list(Arena *arena, Packages *ret, Error *error) {
        const char *const *query =
                ARGV("dpkg-query", "--show",
                     "--showformat=${db:Status-Want} ${db:Status-Status} ${Package} ${Architecture} ${Version}\\n");
        Strings native = {}, lines = {};
        Packages packages = {};

        int r = package_query(arena, strings_of(arena, ARGV("dpkg", "--print-architecture")), PACKAGE_QUERY_TIMEOUT,
                              &native, error);
        if (r >= 0)
                r = package_query(arena, strings_of(arena, query), PACKAGE_QUERY_TIMEOUT, &lines, error);
        if (r < 0 && r != -ENOENT)
                return r;

        FOREACH(line, lines) {
                Strings words = text_split(arena, *line, " ");

                if (words.n != 5 || matches(words.items[1], "config-files not-installed"))
                        continue;

                bool foreign = !streq(words.items[3], "all") && !strings_contain(native, words.items[3]);
                APPEND(arena, packages,
                       { foreign ? arena_printf(arena, "%s:%s", words.items[2], words.items[3]) : words.items[2],
                         words.items[4], streq(words.items[0], "hold") });
        }

        *ret = packages;
        return 0;
}

static int gate(Arena *arena, Packages gated, Error *error) {
        const char *text = "// Written by gpu-lockstep for Upgrades=gate, and removed with it. Only "
                           "unattended-upgrades reads this.\n";
        Strings patterns = {};
        Bytes old = {};

        if (gated.n == 0)
                return unlink(GATE_FILE) < 0 && errno != ENOENT ?
                               fail(error, negative_errno(), "cannot remove " GATE_FILE ": %m") :
                               0;

        FOREACH(package, gated)
                strings_add(arena, &patterns, package_pattern(arena, package->name, true));
        for (size_t i = 0; i < patterns.n; i++)
                text = arena_printf(arena, "%sUnattended-Upgrade::Package-Blacklist::" APT_GATE_TAG "%zu \"%s\";\n",
                                    text, i, patterns.items[i]);

        file_read(arena, GATE_FILE, MEBIBYTE, &old);
        int r = streq(old.data, text) ? 0 : file_replace(GATE_FILE, text, 0644);
        return r < 0 ? fail(error, r, "cannot write " GATE_FILE ": %s", describe_errno(r)) : 0;
}

static Strings command(Arena *arena, Run run, Strings requests) {
        /* The downloads have a folder of their own, out of reach of "apt clean" and with no need for apt's locks. */
        Strings words = strings_of(
                arena, ARGV("apt-get", "-qy", ("-oDir::Cache::Archives=" ARCHIVES), "-oAPT::Get::AutomaticRemove=false",
                            run == RUN_INSTALL ? "-oDpkg::Use-Pty=false" : "-oDebug::NoLocking=true"));

        mkdir_parents(ARCHIVES "/partial/");
        if (run == RUN_INSTALL)
                strings_extend(arena, &words,
                               strings_of(arena, ARGV("-oDpkg::Options::=--force-confdef",
                                                      "-oDpkg::Options::=--force-confold")));
        else
                APPEND(arena, words, run == RUN_SIMULATE ? "--simulate" : "--download-only");

        strings_extend(arena, &words, strings_of(arena, ARGV("install", "--")));
        strings_extend(arena, &words, requests);
        return words;
}

/* "Inst NAME [OLD] (NEW ORIGINS [ARCH])", "Remv NAME [OLD]" */
Changes apt_simulation_parse(Arena *arena, Strings lines) {
        Changes changes = {};

        FOREACH(line, lines) {
                Change change = { .name = text_word(arena, *line, 1) };
                const char *old = text_word(arena, *line, 2), *new = text_word(arena, *line, old[0] == '[' ? 3 : 2);

                if (old[0] == '[')
                        change.from = arena_strndup(arena, old + 1, strcspn(old + 1, "]"));
                if (startswith(*line, "Inst "))
                        change.to = new + (new[0] == '(');
                if (matches(*line, "Inst?* Remv?* Purg?*") && (*line)[4] == ' ')
                        APPEND(arena, changes, change);
        }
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

/* apt takes dependencies from any origin. Returns how many it had to be told to take from another. */
static int steer(Arena *arena, const AptRules *rules, Strings *requests, Error *error) {
        Strings names = {}, policy;
        Changes changes;
        int n = 0;

        int r = simulate(arena, (Packages){}, *requests, &changes, error);
        if (r < 0)
                return r;

        FOREACH(change, changes)
                APPEND(arena, names, change->name);
        r = read_policy(arena, names, &policy, error);
        if (r < 0)
                return r;

        FOREACH(change, changes) {
                if (change->from && !apt_rules_allow_name(&(AptRules){ .blacklist = rules->blacklist }, change->name))
                        return fail(error, -EPERM,
                                    "it would change %s, which is in Unattended-Upgrade::Package-Blacklist",
                                    change->name);
                if (!change->to || apt_best_version(arena, rules, policy, change->name, change->to))
                        continue;

                const char *version = apt_best_version(arena, rules, policy, change->name, NULL);
                if (!version)
                        return fail(error, -EPERM,
                                    "it needs %s %s, which is in no origin that unattended-upgrades may use",
                                    change->name, change->to);

                APPEND(arena, *requests, arena_printf(arena, "%s=%s", change->name, version));
                n++;
        }
        return n;
}

static int choose(Arena *arena, Packages gated, Strings *ret_requests, Error *error) {
        Strings names = {}, requests = {}, policy;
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
        while (requests.n > 0 && (r = steer(arena, &rules, &requests, error)) > 0)
                ;
        if (r < 0)
                return r;

        *ret_requests = requests;
        return 0;
}

static Strings automatic(Arena *arena) {
        Strings names = {};

        return package_query(arena, strings_of(arena, ARGV("apt-mark", "showauto")), PACKAGE_QUERY_TIMEOUT, &names,
                             &(Error){}) < 0 ?
                       (Strings){} :
                       names;
}

/* apt takes a package that it is asked for by name as wanted for itself, and would never remove it again. */
static void mark_automatic(Arena *arena, Strings names) {
        Strings words = strings_of(arena, ARGV("apt-mark", "auto", "--"));

        strings_extend(arena, &words, names);
        package_query(arena, words, PACKAGE_QUERY_TIMEOUT, &(Strings){}, &(Error){});
}

const PackageManager apt_manager = { "apt", list, gate, choose, simulate, command, automatic, mark_automatic };
