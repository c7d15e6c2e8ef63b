#include "base/paths.h"
#include "host/packages/dnf-automatic.h"
#include "host/packages/manager.h"

/* These are gated even if they are not installed: one of them may replace an installed package under another name. */
#define FAMILIES \
        ARGV("nvidia-driver*", "nvidia-kmod*", "kmod-nvidia*", "akmod-nvidia*", "xorg-x11-drv-nvidia*", "cuda-drivers*")
#define ARCHITECTURES "x86_64 i686 aarch64 ppc64le noarch"
/* What dnf prints when --assumeno declines a transaction, and when it finds none. */
#define DECLINED "*Operation?aborted*"
#define NOTHING_TO_UPGRADE "*No?packages?marked?for?upgrade*"

static int list(Arena *arena, Packages *ret, Error *error) {
        const char *const *query = ARGV("rpm", "-qa", "--nodigest", "--nosignature", "--qf", "%{NAME} %{EVR}\\n");
        Packages packages = {};
        Strings lines = {};

        if (!program_find(arena, "dnf")) {
                *ret = packages;
                return 0;
        }

        int r = package_query(arena, strings_of(arena, query), PACKAGE_QUERY_TIMEOUT, &lines, error);
        if (r < 0)
                return r;

        FOREACH(line, lines)
                APPEND(arena, packages, { .name = text_word(arena, *line, 0), .version = text_word(arena, *line, 1) });

        *ret = packages;
        return 0;
}

static Strings gate_globs(Arena *arena, Packages gated) {
        Strings globs = strings_of(arena, FAMILIES);

        FOREACH(package, gated)
                strings_add(arena, &globs, package_pattern(arena, package->name, false));
        return globs;
}

/* Keeps the file's mode. */
static int settings_write(const char *path, const char *text) {
        struct stat st = { .st_mode = 0644 };

        /* A file that had nothing but our block in it was created by us. */
        if (isempty(text)) {
                if (unlink(path) < 0)
                        return negative_errno();
                return 0;
        }

        stat(path, &st);
        return file_replace(path, text, st.st_mode & ALLPERMS);
}

static int gate(Arena *arena, Packages gated, Error *error) {
        const char *path = DNF_AUTOMATIC_FILE;
        Bytes old = { "", 0 };

        /* If it is a link, its target is replaced and the link stays. */
        root_resolve(&(Root){ .arena = arena }, DNF_AUTOMATIC_FILE, &path);

        int r = file_read(arena, path, MEBIBYTE, &old);
        if (r < 0 && r != -ENOENT)
                return fail(error, -EIO, "cannot read %s: %s", path, describe_errno(r));
        if (strlen(old.data) != old.size)
                return fail(error, -EIO, "cannot read %s: it is not text", path);

        const char *text;
        if (gated.n > 0)
                text = dnf_automatic_with_gate(arena, old.data, gate_globs(arena, gated));
        else
                text = dnf_automatic_without_gate(arena, old.data);
        if (streq(text, old.data))
                return 0;

        r = settings_write(path, text);
        if (r < 0)
                return fail(error, r, "cannot write %s: %s", path, describe_errno(r));
        return 0;
}

static Labels automatic_settings(Arena *arena, const char *section) {
        const char *text = dnf_automatic_read(&(Root){ .arena = arena });

        return dnf_automatic_section(arena, text, section);
}

/* With dnf-automatic's settings, and a cache of our own, which keeps the lists as they were when we simulated. */
static Strings base_command(Arena *arena) {
        Labels base = automatic_settings(arena, "base");
        Strings words = strings_of(arena, ARGV("dnf"));

        FOREACH(key, base)
                if (!matches(key->key, "debuglevel errorlevel assume* color"))
                        APPEND(arena, words, arena_printf(arena, "--setopt=%s=%s", key->key, key->value));

        APPEND(arena, words, "--setopt=cachedir=" CACHE_DIRECTORY "/dnf");
        APPEND(arena, words, "--setopt=best=true");
        APPEND(arena, words, "--setopt=debuglevel=2");
        return words;
}

static Strings command(Arena *arena, Run run, Strings requests) {
        const char *const *arguments[] = {
                [RUN_SIMULATE] = ARGV("--assumeno", "--cacheonly", "upgrade"),
                [RUN_DOWNLOAD] = ARGV("--assumeyes", "--setopt=*.metadata_expire=never", "upgrade", "--downloadonly"),
                [RUN_INSTALL] = ARGV("--assumeyes", "--cacheonly", "upgrade"),
        };
        Labels commands = automatic_settings(arena, "commands");
        Strings words = base_command(arena);

        assert(run < ELEMENTSOF(arguments));

        strings_extend(arena, &words, strings_of(arena, arguments[run]));
        if (streq(label_get(commands, "upgrade_type"), "security"))
                APPEND(arena, words, "--security");

        strings_extend(arena, &words, requests);
        return words;
}

/* The table repeats a package for each architecture, and dnf 5 lists an upgrade's old version as replaced. */
static bool change_is_covered_by(const Change *change, const Change *known) {
        if (!streq(known->name, change->name))
                return false;
        if (streq(known->to, change->to))
                return true;

        bool known_is_upgrade = known->from && known->to;
        return known_is_upgrade && streq(known->from, change->from);
}

static void add_change(Arena *arena, Changes *changes, Change change) {
        FOREACH(known, *changes)
                if (change_is_covered_by(&change, known))
                        return;
        APPEND(arena, *changes, change);
}

/* The NAME of "NAME.ARCH", or NULL if the word ends in no architecture. */
static const char *without_architecture(Arena *arena, const char *word) {
        const char *dot = strrchr(word, '.');

        if (!dot || !matches(dot + 1, ARCHITECTURES))
                return NULL;
        return arena_strndup(arena, word, (size_t) (dot - word));
}

/* Three words in a row, which may or may not be the start of a row of the table. */
typedef struct Row {
        const char *name, *architecture, *version;
        bool replaced; /* the word before them is "replacing" */
} Row;

/* The change has no name if the words are no row, or if the heading is of no change. */
static Change row_parse(Arena *arena, Packages installed, const char *heading, const Row *row) {
        /* dnf 4 has "replacing NAME.ARCH VERSION" under a row. */
        if (streq(row->name, "replacing")) {
                const char *name = without_architecture(arena, row->architecture);
                if (name)
                        return (Change){ .name = name, .from = row->version };
        }

        if (!matches(row->architecture, ARCHITECTURES) || !matches(row->version, "[0-9]*-*"))
                return (Change){};

        /* rpm leaves out an epoch of 0. */
        const char *version = or_else(startswith(row->version, "0:"), row->version);

        if (row->replaced || startswith(heading, "Removing"))
                return (Change){ .name = row->name, .from = version };
        if (startswith(heading, "Installing"))
                return (Change){ .name = row->name, .to = version };
        if (!matches(heading, "Upgrading* Downgrading* Reinstalling*"))
                return (Change){};

        const Package *old = package_find(installed, row->name);
        return (Change){ .name = row->name, .from = old ? old->version : NULL, .to = version };
}

/* By words and not by lines, since dnf breaks a row whose name is long. A row starts NAME ARCH VERSION. */
static void read_rows(Arena *arena, Packages installed, const char *heading, Strings words, Changes *changes) {
        for (size_t i = 0; i + 2 < words.n; i++) {
                Row row = {
                        .name = words.items[i],
                        .architecture = words.items[i + 1],
                        .version = words.items[i + 2],
                        .replaced = i > 0 && streq(words.items[i - 1], "replacing"),
                };

                Change change = row_parse(arena, installed, heading, &row);
                if (change.name)
                        add_change(arena, changes, change);
        }
}

/* The table has headings such as "Upgrading:", each with indented rows below it. */
Changes dnf_table_parse(Arena *arena, Packages installed, Strings lines) {
        Changes changes = {};
        size_t i = 0;

        while (i < lines.n) {
                const char *heading = lines.items[i];
                Strings words = {};

                for (i++; i < lines.n && lines.items[i][0] == ' '; i++)
                        strings_extend(arena, &words, text_split(arena, lines.items[i], " "));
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

        /* dnf exits 1 when --assumeno declines the transaction, and when versionlock leaves nothing to upgrade. */
        int r = package_query(arena, command(arena, RUN_SIMULATE, requests), PACKAGE_QUERY_TIMEOUT, &lines, error);
        if (r < 0 && !has_line(lines, DECLINED " " NOTHING_TO_UPGRADE))
                return r;

        Changes changes = dnf_table_parse(arena, installed, lines);
        if (changes.n == 0 && has_line(lines, DECLINED))
                return fail(error, -EBADMSG, "dnf's table of the transaction cannot be read");

        *ret = changes;
        return 0;
}

static int choose(Arena *arena, Packages gated, Strings *ret_requests, Error *error) {
        Strings words = base_command(arena);
        Strings requests = {};
        Strings lines;

        strings_extend(arena, &words, strings_of(arena, ARGV("--assumeyes", "--refresh", "makecache")));
        int r = package_query(arena, words, PACKAGE_QUERY_TIMEOUT, &lines, error);
        if (r < 0)
                return r;

        FOREACH(package, gated)
                APPEND(arena, requests, package->name);
        *ret_requests = requests;
        return 0;
}

const PackageManager dnf_manager = {
        .name = "dnf",
        .list = list,
        .gate = gate,
        .choose = choose,
        .simulate = simulate,
        .command = command,
};
