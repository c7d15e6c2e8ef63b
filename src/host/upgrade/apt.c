#include "base/file.h"
#include "base/paths.h"
#include "host/upgrade/manager.h"

/* It sorts late, so that no "#clear" in another file comes after it. */
#define GATE_FILE "/etc/apt/apt.conf.d/99gpu-lockstep-gate"
/* The helper tells our items from the administrator's by this. */
#define GATE_TAG "gpu-lockstep-"

#define GATE_HEADER "// Written by gpu-lockstep for Upgrades=gate, and removed with it.\n"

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

static const char *list_text(Arena *arena, const char *key, Strings items) {
        Strings lines = {};

        for (size_t i = 0; i < items.n; i++)
                APPEND(arena, lines, arena_printf(arena, "%s::" GATE_TAG "%zu \"%s\";\n", key, i, items.items[i]));
        return strings_join(arena, lines, "");
}

static const char *gate_text(Arena *arena, const Deferral *deferral) {
        Strings blacklist = {};
        Strings kept = {};

        /* unattended-upgrades removes no package that is in its blacklist, so old kernels' modules stay out of it. */
        FOREACH(package, deferral->gated)
                if (!package_is_per_kernel(package->name))
                        strings_add(arena, &blacklist, package_pattern(arena, package->name, true));

        FOREACH(package, deferral->kept) {
                const char *pattern = package_exact_pattern(arena, package->name);

                strings_add(arena, &kept, arena_printf(arena, "^%s", pattern));
                if (package_find(deferral->gated, package->name))
                        strings_add(arena, &blacklist, pattern);
        }

        return arena_printf(arena, GATE_HEADER "%s%s",
                            list_text(arena, "Unattended-Upgrade::Package-Blacklist", blacklist),
                            list_text(arena, "APT::NeverAutoRemove", kept));
}

static int gate_remove(Error *error) {
        int r = unlink(GATE_FILE);
        if (r < 0 && errno != ENOENT)
                return fail(error, negative_errno(), "cannot remove " GATE_FILE ": %m");
        return 0;
}

static int gate(Arena *arena, const Deferral *deferral, Error *error) {
        if (deferral->gated.n == 0)
                return gate_remove(error);

        const char *text = gate_text(arena, deferral);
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

/* The helper reads apt's settings itself. */
static int configure(Arena *arena, struct HelperRequest *request, Error *error) {
        if (!program_find(arena, "unattended-upgrade"))
                return fail(error, -ENOENT,
                            "unattended-upgrades is not installed, and its settings say which origins to take");
        return 0;
}

const PackageManager apt_manager = {
        .name = "apt",
        .list = list,
        .gate = gate,
        .configure = configure,
        .downloads = CACHE_DIRECTORY "/apt",
};
