#include "base/paths.h"
#include "host/packages/dnf-automatic.h"
#include "host/packages/manager.h"

/* Whatever is installed, one of these may come to replace it under another name. */
#define FAMILIES \
        ARGV("nvidia-driver*", "nvidia-kmod*", "kmod-nvidia*", "akmod-nvidia*", "xorg-x11-drv-nvidia*", "cuda-drivers*")
#define ARCHITECTURES "x86_64 i686 aarch64 ppc64le noarch"

static int list(Arena *arena, Packages *ret, Error *error) {
        const char *const *query = ARGV("rpm", "-qa", "--nodigest", "--nosignature", "--qf", "%{NAME} %{EVR}\\n");
        Packages packages = {};
        Strings lines = {};

        int r = program_find(arena, "dnf") ?
                        package_query(arena, strings_of(arena, query), PACKAGE_QUERY_TIMEOUT, &lines, error) :
                        0;
        if (r < 0)
                return r;

        FOREACH(line, lines)
                APPEND(arena, packages, { text_word(arena, *line, 0), text_word(arena, *line, 1), false });
        *ret = packages;
        return 0;
}

static int gate(Arena *arena, Packages gated, Error *error) {
        const char *path = DNF_AUTOMATIC_FILE;
        Strings globs = strings_of(arena, FAMILIES);
        struct stat st = { .st_mode = 0644 };
        Bytes old = { "", 0 };

        root_resolve(&(Root){ .arena = arena }, DNF_AUTOMATIC_FILE, &path);
        int r = file_read(arena, path, MEBIBYTE, &old);
        if ((r < 0 && r != -ENOENT) || strlen(old.data) != old.size)
                return fail(error, -EIO, "cannot read %s: %s", path, r < 0 ? describe_errno(r) : "it is not text");

        FOREACH(package, gated)
                strings_add(arena, &globs, package_pattern(arena, package->name, false));

        const char *text = gated.n > 0 ? dnf_automatic_with_gate(arena, old.data, globs) :
                                         dnf_automatic_without_gate(arena, old.data);
        if (streq(text, old.data))
                return 0;

        /* With nothing but our block in it, the file was ours. */
        stat(path, &st);
        r = !isempty(text) ? file_replace(path, text, st.st_mode & 07777) : unlink(path) < 0 ? negative_errno() : 0;
        return r < 0 ? fail(error, r, "cannot write %s: %s", path, describe_errno(r)) : 0;
}

/* With dnf-automatic's settings, and a cache of our own, which keeps the lists as they were when we simulated. */
static Strings base_command(Arena *arena) {
        const char *settings = dnf_automatic_read(&(Root){ .arena = arena });
        Labels base = dnf_automatic_section(arena, settings, "base");
        Strings words = strings_of(arena, ARGV("dnf"));

        FOREACH(key, base)
                if (!matches(key->key, "debuglevel errorlevel assume* color"))
                        APPEND(arena, words, arena_printf(arena, "--setopt=%s=%s", key->key, key->value));
        strings_extend(arena, &words,
                       strings_of(arena, ARGV("--setopt=cachedir=" CACHE_DIRECTORY "/dnf", "--setopt=best=true",
                                              "--setopt=debuglevel=2")));
        return words;
}

static Strings command(Arena *arena, Run run, Strings requests) {
        Labels commands = dnf_automatic_section(arena, dnf_automatic_read(&(Root){ .arena = arena }), "commands");
        Strings words = base_command(arena);

        strings_extend(arena, &words,
                       strings_of(arena, ARGV(run == RUN_SIMULATE ? "--assumeno" : "--assumeyes",
                                              run == RUN_DOWNLOAD ? "--setopt=*.metadata_expire=never" : "--cacheonly",
                                              "upgrade")));
        if (run == RUN_DOWNLOAD)
                APPEND(arena, words, "--downloadonly");
        if (streq(label_get(commands, "upgrade_type"), "security"))
                APPEND(arena, words, "--security");

        strings_extend(arena, &words, requests);
        return words;
}

static void add_change(Arena *arena, Changes *changes, Change change) {
        FOREACH(other, *changes)
                if (streq(other->name, change.name) &&
                    (streq(other->to, change.to) || (other->to && other->from && streq(other->from, change.from))))
                        return;
        APPEND(arena, *changes, change);
}

/* By words and not by lines, since dnf breaks a row whose name is long. A row starts NAME ARCH VERSION. */
static void read_rows(Arena *arena, Packages installed, const char *heading, Strings words, Changes *changes) {
        for (size_t i = 0; i + 2 < words.n; i++) {
                const char *name = words.items[i], *version = words.items[i + 2];
                bool replaced = i > 0 && streq(words.items[i - 1], "replacing");

                /* dnf 4 has "replacing NAME.ARCH VERSION" under a row. */
                if (streq(name, "replacing") &&
                    matches(strrchr(words.items[i + 1], '.'), ".x86_64 .i686 .aarch64 .ppc64le .noarch"))
                        add_change(arena, changes,
                                   (Change){ arena_strndup(
                                                     arena, words.items[i + 1],
                                                     (size_t) (strrchr(words.items[i + 1], '.') - words.items[i + 1])),
                                             version, NULL });
                else if (!matches(words.items[i + 1], ARCHITECTURES) || !matches(version, "[0-9]*-*"))
                        continue;
                else if (replaced || startswith(heading, "Removing"))
                        add_change(arena, changes, (Change){ name, or_else(startswith(version, "0:"), version), NULL });
                else if (matches(heading, "Installing* Upgrading* Downgrading* Reinstalling*")) {
                        const Package *old = startswith(heading, "Installing") ? NULL : package_find(installed, name);

                        add_change(arena, changes,
                                   (Change){ name, old ? old->version : NULL,
                                             or_else(startswith(version, "0:"), version) });
                }
        }
}

Changes dnf_table_parse(Arena *arena, Packages installed, Strings lines) {
        Changes changes = {};

        for (size_t i = 0; i < lines.n; i++) {
                const char *heading = lines.items[i];
                Strings words = {};

                for (; i + 1 < lines.n && lines.items[i + 1][0] == ' '; i++)
                        strings_extend(arena, &words, text_split(arena, lines.items[i + 1], " "));
                read_rows(arena, installed, heading, words, &changes);
        }
        return changes;
}

static bool has_line(Strings lines, const char *globs) {
        FOREACH(line, lines)
                if (matches(*line, globs))
                        return true;
        return false;
}

static int simulate(Arena *arena, Packages installed, Strings requests, Changes *ret, Error *error) {
        Strings lines = {};

        /* It exits 1 when it is told no, and when versionlock leaves it nothing to look at. */
        int r = package_query(arena, command(arena, RUN_SIMULATE, requests), PACKAGE_QUERY_TIMEOUT, &lines, error);
        if (r < 0 && !has_line(lines, "*Operation?aborted* *No?packages?marked?for?upgrade*"))
                return r;

        Changes changes = dnf_table_parse(arena, installed, lines);
        if (changes.n == 0 && has_line(lines, "*Operation?aborted*"))
                return fail(error, -EBADMSG, "dnf's table of the transaction cannot be read");

        *ret = changes;
        return 0;
}

static int choose(Arena *arena, Packages gated, Strings *ret_requests, Error *error) {
        Strings words = base_command(arena), requests = {}, lines;

        strings_extend(arena, &words, strings_of(arena, ARGV("--assumeyes", "--refresh", "makecache")));
        int r = package_query(arena, words, PACKAGE_QUERY_TIMEOUT, &lines, error);
        if (r < 0)
                return r;

        FOREACH(package, gated)
                APPEND(arena, requests, package->name);
        *ret_requests = requests;
        return 0;
}

const PackageManager dnf_manager = { "dnf", list, gate, choose, simulate, command, NULL, NULL };
