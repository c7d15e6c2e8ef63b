/* apt, dnf and zypper: what each has installed, and how the gate is put into the settings of its automatic tool.
 *
 * For unattended-upgrades the gate is a file of our own. dnf-automatic has no drop-in folder, so there it is a marked
 * block at the end of the file that dnf 4 reads alone, and dnf 5 reads last. zypper can have no gate: SUSE's automatic
 * updates run plain zypper, and only a lock would keep the driver out of them.
 *
 * None of this needs Python or takes a package lock, so the gate goes up even while the helper cannot run. */

#include <stdio.h>

#include "base/paths.h"
#include "host/packages/installed.h"
#include "host/upgrade/manager.h"

#define LIST_TIMEOUT (10 * USEC_PER_MINUTE)
#define ERROR_LINES \
        "E:* Error* error* *Depends:* *Breaks:* *Conflicts:* ?Problem* *nothing?provides* dpkg:?error* *make.log*"

/* The programs' warnings come between the lines of a listing, so each of those begins with a word of ours. The "="
 * keeps the column of a version that is empty. */
#define DPKG_FORMAT \
        "package ${Package}:${Architecture} =${Version} ${source:Package} ${db:Status-Want} ${db:Status-Status}\\n"
#define RPM_FORMAT "package %{NAME} =%{EVR} %{SOURCERPM}\\n"
enum { COLUMN_NAME = 1, COLUMN_VERSION, COLUMN_SOURCE, COLUMN_WANT, COLUMN_STATUS };

/* It sorts late, so that no "#clear" in another file comes after it. */
#define APT_GATE_FILE "/etc/apt/apt.conf.d/99gpu-lockstep-gate"
#define APT_GATE_HEADER "// Written by gpu-lockstep for Upgrades=gate, and removed with it.\n"

/* The helper tells our settings from the administrator's by these three. */
#define APT_GATE_TAG "gpu-lockstep-"
#define BLOCK_BEGIN \
        "\n# Begin of gpu-lockstep's block for Upgrades=gate, which is removed with it. Make your changes above.\n"
#define BLOCK_END "# End of gpu-lockstep's block.\n"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* These are gated even if they are not installed: one of them may replace an installed package under another name. */
#define DNF_FAMILIES \
        ARGV("nvidia-driver*", "nvidia-kmod*", "kmod-nvidia*", "akmod-nvidia*", "xorg-x11-drv-nvidia*", "cuda-drivers*")

const char *package_complaint(Arena *arena, const char *output) {
        Strings lines = text_split(arena, output, "\n");
        Strings kept = {};

        FOREACH(line, lines)
                if (matches(*line, ERROR_LINES))
                        strings_add(arena, &kept, text_trim(arena, *line));

        if (kept.n == 0 && lines.n > 0)
                APPEND(arena, kept, lines.items[lines.n - 1]);
        return text_excerpt(arena, strings_join(arena, kept, " "));
}

int package_query(Arena *arena, const char *const *argv, usec_t timeout, Strings *ret_lines, Error *error) {
        Exit exit = {};

        int r = program_ask(arena, (Command){ .argv = argv, .timeout = timeout }, &exit, error);
        if (r >= 0) {
                *ret_lines = text_split(arena, exit.output, "\n");
                return 0;
        }
        if (r != -EPROTO || exit.timed_out)
                return r;

        /* The complaint is only one line, so all of the output goes to the survey's journal. */
        if (getenv("JOURNAL_STREAM"))
                fputs(text_valid(arena, exit.output), stderr);
        return fail(error, r, "%s says \"%s\"", argv[0], package_complaint(arena, exit.output));
}

static int list_packages(Arena *arena, const char *const *argv, Packages *ret, Error *error) {
        Packages packages = {};
        Strings lines = {};

        int r = package_query(arena, argv, LIST_TIMEOUT, &lines, error);
        if (r < 0)
                return r;

        FOREACH(line, lines) {
                Package package = {
                        .name = text_word(arena, *line, COLUMN_NAME),
                        .version = startswith(text_word(arena, *line, COLUMN_VERSION), "="),
                        .source = text_word(arena, *line, COLUMN_SOURCE),
                        .held = streq(text_word(arena, *line, COLUMN_WANT), "hold"),
                };

                if (!startswith(*line, "package ") || !package.version)
                        continue;
                if (!matches(text_word(arena, *line, COLUMN_STATUS), "config-files not-installed"))
                        APPEND(arena, packages, package);
        }

        *ret = packages;
        return 0;
}

static int dpkg_list(Arena *arena, Packages *ret, Error *error) {
        Packages packages = {};
        Strings native = {};

        int r = package_query(arena, ARGV("dpkg", "--print-architecture"), LIST_TIMEOUT, &native, error);
        if (r < 0)
                return r;

        r = list_packages(arena, ARGV("dpkg-query", "--show", ("--showformat=" DPKG_FORMAT)), &packages, error);
        if (r < 0)
                return r;

        /* Only a foreign architecture is part of the name. */
        FOREACH(package, packages) {
                size_t n = strcspn(package->name, ":");
                const char *architecture = startswith(package->name + n, ":");

                if (streq(architecture, "all") || strings_contain(native, architecture))
                        package->name = arena_strndup(arena, package->name, n);
        }

        packages_mark_driver(arena, packages);
        *ret = packages;
        return 0;
}

static int rpm_list(Arena *arena, Packages *ret, Error *error) {
        Packages packages = {};

        /* Digests are checked as the helper checks them, so that both leave out a damaged header. */
        int r = list_packages(arena, ARGV("rpm", "-qa", "--nosignature", "--qf", RPM_FORMAT), &packages, error);
        if (r < 0)
                return r;

        /* The source is a file's name, which all packages of one build share. rpm prints "(none)" if there is none. */
        FOREACH(package, packages)
                if (!matches(package->source, "*.rpm"))
                        package->source = NULL;

        packages_mark_driver(arena, packages);
        *ret = packages;
        return 0;
}

static bool has_dpkg(const Root *root) {
        return program_find(root->arena, "dpkg");
}

static const char *apt_list_text(Arena *arena, const char *key, Strings items) {
        Strings lines = {};

        for (size_t i = 0; i < items.n; i++)
                APPEND(arena, lines, arena_printf(arena, "%s::" APT_GATE_TAG "%zu \"%s\";\n", key, i, items.items[i]));
        return strings_join(arena, lines, "");
}

static const char *apt_gate_text(Arena *arena, const Deferral *deferral) {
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

        return arena_printf(arena, APT_GATE_HEADER "%s%s",
                            apt_list_text(arena, "Unattended-Upgrade::Package-Blacklist", blacklist),
                            apt_list_text(arena, "APT::NeverAutoRemove", kept));
}

static int apt_gate_remove(Error *error) {
        int r = unlink(APT_GATE_FILE);
        if (r < 0 && errno != ENOENT)
                return fail(error, negative_errno(), "cannot remove " APT_GATE_FILE ": %m");
        return 0;
}

static int apt_gate(Arena *arena, const Deferral *deferral, Error *error) {
        if (deferral->gated.n == 0)
                return apt_gate_remove(error);

        const char *text = apt_gate_text(arena, deferral);
        Bytes old = {};

        /* A file that cannot be read is replaced. */
        file_read(arena, APT_GATE_FILE, MEBIBYTE, &old);
        if (streq(old.data, text))
                return 0;

        int r = file_replace(APT_GATE_FILE, text, 0644);
        if (r < 0)
                return fail(error, r, "cannot write " APT_GATE_FILE ": %s", describe_errno(r));
        return 0;
}

static bool has_dnf(const Root *root) {
        return program_find(root->arena, "dnf") || program_find(root->arena, "dnf5");
}

bool dnf_is_version_5(const Root *root) {
        const char *program;

        /* Both may be installed, and the command is a link to the one in use. */
        int r = root_resolve(root, "/usr/bin/dnf", &program);
        if (r < 0)
                return root_exists(root, "/usr/bin/dnf5");
        return streq(path_basename(program), "dnf5");
}

const char *dnf_automatic_without_gate(Arena *arena, const char *text) {
        const char *begin = strstr(text, BLOCK_BEGIN);
        if (!begin)
                return text;

        const char *end = strstr(begin, BLOCK_END);
        if (!end)
                return text;

        const char *before = arena_strndup(arena, text, (size_t) (begin - text));
        const char *after = end + strlen(BLOCK_END);
        if (isempty(after))
                return before;

        /* Lines that somebody added below the block were in its section, [base], and have to stay there. */
        return arena_printf(arena, "%s\n[base]\n%s", before, after);
}

/* The administrator's last value of that key, or NULL. */
static const char *find_setting(Arena *arena, const char *text, const char *section, const char *key) {
        text = or_else(startswith(text, BYTE_ORDER_MARK), text);

        Strings lines = text_split(arena, dnf_automatic_without_gate(arena, text), "\r\n");
        const char *heading = arena_printf(arena, "[%s]", section);
        const char *value = NULL;
        bool in_section = false;
        bool in_key = false;

        FOREACH(raw, lines) {
                const char *line = text_trim(arena, *raw);
                if (isempty(line) || matches(line, "[#;]*"))
                        continue;

                if (line[0] == '[')
                        in_section = startswith(line, heading);
                else if (strspn(*raw, " \t") > 0) {
                        /* An indented line continues the value above it. */
                        if (in_key)
                                value = arena_printf(arena, "%s %s", value, line);
                        continue;
                }

                size_t n = strcspn(line, "=");
                in_key = in_section && line[n] == '=' && streq(text_trim(arena, arena_strndup(arena, line, n)), key);
                if (in_key)
                        value = text_trim(arena, line + n + 1);
        }

        if (value && matches(value, "\"*\" '*'"))
                return arena_strndup(arena, value + 1, strlen(value) - 2);
        return value;
}

const char *dnf_automatic_with_gate(Arena *arena, const char *text, Strings globs) {
        /* Our excludepkgs replaces any earlier one, so it has to repeat the administrator's globs. */
        const char *theirs = find_setting(arena, text, "base", "excludepkgs");
        Strings all = text_split(arena, or_else(theirs, ""), WHITESPACE ",");

        strings_extend(arena, &all, globs);
        return arena_printf(arena, "%s" BLOCK_BEGIN "[base]\nexcludepkgs = %s\n" BLOCK_END,
                            dnf_automatic_without_gate(arena, text), strings_join(arena, all, " "));
}

Strings dnf_automatic_files(const Root *root) {
        static const char *const paths[] = {
                "/usr/share/dnf5/dnf5-plugins/automatic.conf",
                "/etc/dnf/dnf5-plugins/automatic.conf",
                DNF_AUTOMATIC_FILE,
        };
        Strings found = {};

        FOREACH_ELEMENT(path, paths)
                if (root_exists(root, *path))
                        APPEND(root->arena, found, *path);
        return found;
}

const char *dnf_automatic_setting(const Root *root, const char *section, const char *key) {
        Strings paths = dnf_automatic_files(root);
        const char *last = NULL;

        FOREACH(path, paths) {
                Bytes text = { "", 0 };

                root_read(root, *path, MEBIBYTE, &text);

                const char *value = find_setting(root->arena, text.data, section, key);
                if (value)
                        last = value;
        }
        return last;
}

Strings dnf_deferred(Arena *arena, const Deferral *deferral) {
        Strings globs = strings_of(arena, DNF_FAMILIES);

        FOREACH(package, deferral->gated)
                strings_add(arena, &globs, package_pattern(arena, package->name, false));

        strings_extend(arena, &globs, deferral->tied);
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

static int dnf_gate(Arena *arena, const Deferral *deferral, Error *error) {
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
        if (deferral->gated.n > 0)
                text = dnf_automatic_with_gate(arena, old.data, dnf_deferred(arena, deferral));
        else
                text = dnf_automatic_without_gate(arena, old.data);
        if (streq(text, old.data))
                return 0;

        r = settings_write(path, text);
        if (r < 0)
                return fail(error, r, "cannot write %s: %s", path, describe_errno(r));
        return 0;
}

static const char *dnf_refusal(const Root *root) {
        if (!root_exists(root, "/usr/bin/kmod-util"))
                return NULL;
        return "It runs the Amazon Linux 2023 image of EKS, which picks the module at each boot from archives that no "
               "package upgrades. Replace the node with one of a newer image.";
}

static const char *zypper_refusal(const Root *root) {
        return "Only a lock keeps a package out of zypper's automatic updates, and a lock would block your own "
               "commands too.";
}

const PackageManager apt_manager = {
        .name = "apt",
        .is_present = has_dpkg,
        .list = dpkg_list,
        .gate = apt_gate,
        .downloads = CACHE_DIRECTORY "/apt",
};

const PackageManager dnf_manager = {
        .name = "dnf",
        .is_present = has_dnf,
        .list = rpm_list,
        .refusal = dnf_refusal,
        .gate = dnf_gate,
        .downloads = CACHE_DIRECTORY "/dnf/*/packages",
};

const PackageManager zypper_manager = {
        .name = "zypper",
        .is_present = zypper_manages,
        .list = rpm_list,
        .refusal = zypper_refusal,
};

const PackageManager *const package_managers[] = { &apt_manager, &zypper_manager, &dnf_manager };

const PackageManager *manager_find(const char *name) {
        FOREACH_ELEMENT(manager, package_managers)
                if (streq((*manager)->name, name))
                        return *manager;
        return NULL;
}
