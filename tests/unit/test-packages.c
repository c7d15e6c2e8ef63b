#include <regex.h>

#include "base/json.h"
#include "core/diagnose/revision.h"
#include "core/upgrade/judge.h"
#include "host/upgrade/helper.h"
#include "host/upgrade/manager.h"
#include "host/upgrade/pending.h"
#include "suites.h"

#define K9 "6.8.0-9-generic"
#define K10 "6.8.0-10-generic"
#define MODULE(branch, kernel, version) "linux-modules-nvidia-" branch "-" kernel "=" version "@" kernel " "
#define UBUNTU                                                                                                    \
        "libnvidia-compute-550=550.90.07-0u1 nvidia-firmware-550-550.90.07=550.90.07-0u1 " MODULE(                \
                "550", K9,                                                                                        \
                "6.8.0-9") "linux-modules-nvidia-550-generic=6.8.0-9 linux-image-generic=6.8.0-9 linux-image-" K9 \
                           "=6.8.0-9 linux-firmware=1 nvidia-container-toolkit=1.17.8"
#define EL1 "5.14.0-1.el9"
#define EL2 "5.14.0-2.el9"
#define ALMA "nvidia-driver-cuda-libs=3:550.90.07-1.el9 kernel-core=" EL1 " kmod-nvidia-open=550.90.07-1.el9@" EL1
#define DKMS                                                                                         \
        "libnvidia-ml1=550.90.07-1 nvidia-kernel-dkms=550.90.07-1 nvidia-persistenced=535.171.04-1 " \
        "linux-image-amd64=6.1.0"
#define LIBRARIES "libnvidia-compute-550=550.127.05-0u1 "

static Strings lines_of(const char *text) {
        return text_split(scratch, text, "\n");
}

/* "NAME=VERSION ...", where "/SOURCE" may follow a version, or "@KERNEL" for each kernel that it has a module for. */
static Packages packages_of(const char *text) {
        Strings words = text_split(scratch, text, " ");
        Packages packages = {};

        FOREACH(word, words) {
                const char *version = strchr(*word, '=') + 1;

                APPEND(scratch, packages,
                       {
                               .name = arena_strndup(scratch, *word, strcspn(*word, "=")),
                               .version = arena_strndup(scratch, version, strcspn(version, "/@")),
                               .source = strchr(version, '/'),
                       });
        }

        packages_mark_driver(scratch, packages);
        return packages;
}

static ModulePackages modules_of(const char *text) {
        Strings words = text_split(scratch, text, " ");
        ModulePackages modules = {};

        FOREACH(word, words) {
                Packages packages = packages_of(*word);
                const char *kernels = strchr(*word, '@');
                if (!kernels)
                        continue;

                FOREACH(package, packages)
                        APPEND(scratch, modules,
                               { package->name, package->version, text_split(scratch, kernels, "@") });
        }
        return modules;
}

static const char *changes_text(Changes changes) {
        Strings parts = {};

        FOREACH(change, changes)
                APPEND(scratch, parts,
                       arena_printf(scratch, "%s %s>%s", change->name, or_else(change->from, ""),
                                    or_else(change->to, "")));
        return strings_join(scratch, parts, ", ");
}

static const struct {
        const char *installed, *want;
} gates[] = {
        { UBUNTU, "libnvidia-compute-550 nvidia-firmware-550-550.90.07 linux-modules-nvidia-550-" K9
                  " linux-modules-nvidia-550-generic linux-image-generic" },
        { DKMS " libcuda1:i386=1", "libnvidia-ml1 nvidia-kernel-dkms nvidia-persistenced libcuda1:i386" },
        { "nvidia-driver=550.120 kmod-nvidia-latest=1 kernel-core=1 kernel-core=2 kernel-tools=1",
          "nvidia-driver kmod-nvidia-latest kernel-core" },
        { "nvidia-headless-no-dkms-550=550.120 linux-image-generic=1",
          "nvidia-headless-no-dkms-550 linux-image-generic" },
        { "akmod-nvidia=550.120 kernel=1", "akmod-nvidia" },
        { "kmod-nvidia-latest=550.120 nvidia-fs-dkms=2.22.3 kernel-64k-core=1", "kmod-nvidia-latest kernel-64k-core" },
        { "linux-image-generic=1 nvidia-cuda-toolkit=1", "" },
        { "nvidia-dkms-580=580.142-1 linux-modules-nvidia-580-generic=6.8.0-9 linux-image-generic=6.8.0-9",
          "nvidia-dkms-580 linux-modules-nvidia-580-generic linux-image-generic" },
        { "linux-image-generic=1 nvidia-gpu-exporter=1.3.0", "" },
        { "libcuda1=550.120-1/driver nvidia-kernel-dkms=550.120-1/driver nvidia-cuda-mps=550.120-1/driver "
          "nvidia-cuda-gdb=11.8/toolkit",
          "libcuda1 nvidia-kernel-dkms nvidia-cuda-mps" },
        { "nvidia-dkms-580=580.142-1 libnvsdm=580.142-1 nvlink5-580=580.142-1 nvlsm=2025.10.14-1",
          "nvidia-dkms-580 libnvsdm nvlink5-580" },
        { "kernel-firmware-nvidia=20250206 kernel-default=6.4.0", "" },
        { "nvidia-driver-G06-kmp-default=550.120 nvidia-gl-G06=1 nvidia-video-G07=1 kernel-firmware-nvidia-gspx-G06=1 "
          "cuda-cloud-opengpu=1 libnvidia-egl-gbm1=1",
          "nvidia-driver-G06-kmp-default nvidia-gl-G06 nvidia-video-G07 kernel-firmware-nvidia-gspx-G06 "
          "cuda-cloud-opengpu" },
};

START_TEST(what_waits_behind_the_gate) {
        Packages gated = packages_gated(scratch, packages_of(gates[_i].installed));
        Strings names = {};

        FOREACH(package, gated)
                APPEND(scratch, names, package->name);
        ASSERT_TEXT(gates[_i].installed, strings_join(scratch, names, " "), gates[_i].want);
}
END_TEST

static const struct {
        const char *installed, *other;
        bool covered;
} names[] = {
        { "nvidia-driver-550", "nvidia-driver-570", true },
        { "nvidia-driver-580", "nvidia-driver", true },
        { "libnvidia-compute-550:i386", "libnvidia-compute-570", true },
        { "linux-modules-nvidia-550-" K9, "linux-modules-nvidia-570-" K10, true },
        { "libcuda1", "libcudart12", false },
        { "linux-image-generic", "linux-image-generic-hwe", false },
};

START_TEST(a_pattern_follows_jumps_and_renames) {
        regex_t regex;

        ck_assert_int_eq(regcomp(&regex,
                                 arena_printf(scratch, "^%s", package_pattern(scratch, names[_i].installed, true)),
                                 REG_EXTENDED),
                         0);
        ck_assert(regexec(&regex, names[_i].installed, 0, NULL, 0) == 0 &&
                  (regexec(&regex, names[_i].other, 0, NULL, 0) == 0) == names[_i].covered);
        ck_assert(matches(names[_i].other, package_pattern(scratch, names[_i].installed, false)) == names[_i].covered);
        regfree(&regex);
}
END_TEST

static const struct {
        const char *name, *version, *driver;
        uint64_t branch;
        bool multiversion;
} versions[] = {
        { "libnvidia-compute-580-server", "580.95.05-0ubuntu0.24.04.2", "580.95.05", 580 },
        { "nvidia-driver", "3:595.45.04-1.el9", "595.45.04" },
        { "linux-modules-nvidia-580-6.8.0-100-generic", "6.8.0-100.100", NULL, 580 },
        { "linux-objects-nvidia-580-6.8.0-1044-aws", "6.8.0-1044.46+1", NULL, 580 },
        { "linux-signatures-nvidia-5.15.0-131-generic", "5.15.0-131.141", NULL },
        { "kmod-nvidia-580.95.05-5.14.0-570", "3:580.95.05-3.el9", "580.95.05" },
        { "nvidia-open-driver-G06-signed-kmp-default", "550.100_k6.4.0_150600.23.7-150600.3.7.1", "550.100", 0, true },
        { "nvidia-open-driver-G06-signed-cuda-kmp-64kb", "580.126.09_k6.12.0_160000.9-160000.1.1", "580.126.09", 0,
          true },
        { "kernel-firmware-nvidia-gspx-G06", "535.104.05-1.1", "535.104.05", 0, true },
        { "nvidia-open-driver-G07-signed-kmp-meta", "595.45.04-160000.1.1", "595.45.04" },
        { "nvidia-exporter", "1.2-160000.1.1", NULL },
};

START_TEST(a_kernels_numbers_are_not_the_drivers) {
        ck_assert_pstr_eq(package_driver_version(scratch, versions[_i].version), versions[_i].driver);
        ck_assert_uint_eq(package_branch(scratch, versions[_i].name), versions[_i].branch);
        ck_assert(package_is_multiversion(versions[_i].name) == versions[_i].multiversion);
}
END_TEST

/* "NAME=" is a removal. */
static const struct {
        const char *name, *installed, *changes, *want;
        bool no_headers;
        const char *running;
} transactions[] = {
        { "precompiled", UBUNTU, LIBRARIES MODULE("550", K9, "6.8.0-9+1"), "reload 550.127.05", false, K9 },
        { "a module only for a new kernel", UBUNTU,
          LIBRARIES "linux-modules-nvidia-550-" K9 "= " MODULE("550", K10, "6.8.0-10") "linux-image-" K10 "=6.8.0-10",
          "reboot 550.127.05", false, K9 },
        { "a new kernel with the same driver", UBUNTU, MODULE("550", K10, "6.8.0-10") "linux-image-" K10 "=6.8.0-10",
          "reload 550.90.07", false, K9 },
        { "a new kernel without its module", UBUNTU, "linux-image-generic=6.8.0-10 linux-image-" K10 "=6.8.0-10",
          "kernel " K10 ", which the next boot starts, would have no module", false, K9 },
        { "the running kernel's module goes", UBUNTU, LIBRARIES "linux-modules-nvidia-550-" K9 "=",
          "would have no module of driver 550.127.05", false, K9 },
        { "a jump to another branch", UBUNTU,
          "libnvidia-compute-550= libnvidia-compute-570=570.86.10-0u1 linux-modules-nvidia-550-" K9
          "= " MODULE("570", K9, "6.8.0-9"),
          "reload 570.86.10", false, K9 },
        { "a jump through transitional packages", UBUNTU,
          "libnvidia-compute-550=550.90.07-0u2 libnvidia-compute-580=580.142-0u1 " MODULE("580", K9, "6.8.0-9"),
          "reload 580.142", false, K9 },
        { "such a jump that also brings DKMS's package, and no headers", UBUNTU,
          "libnvidia-compute-550=550.90.07-0u2 libnvidia-compute-580=580.142-0u1 nvidia-dkms-580=580.142-0u1 " MODULE(
                  "580", K9, "6.8.0-9"),
          "reload 580.142", true, K9 },
        { "such a jump with a module of the old branch", UBUNTU,
          "libnvidia-compute-550=550.90.07-0u2 libnvidia-compute-580=580.142-0u1 " MODULE("550", K9, "6.8.0-9+1"),
          "would have no module of driver 580.142", false, K9 },
        { "such a jump that leaves a part behind", UBUNTU " nvidia-fabricmanager-550=550.90.07-1",
          "libnvidia-compute-550=550.90.07-0u2 libnvidia-compute-580=580.142-0u1 " MODULE("580", K9, "6.8.0-9"),
          "nvidia-fabricmanager-550 would stay at 550.90.07", false, K9 },
        { "such a jump with a part that only moves within its branch", UBUNTU " nvidia-fabricmanager-550=550.90.07-1",
          "libnvidia-compute-550=550.90.07-0u2 libnvidia-compute-580=580.142-0u1 nvidia-fabricmanager-550=550.127.05-1",
          "nvidia-fabricmanager-550 at 550.127.05", false, K9 },
        { "a new kernel with only GPUDirect Storage's module", UBUNTU " nvidia-fs-dkms=2.22.3",
          "linux-image-" K10 "=6.8.0-10 linux-headers-" K10 "=6.8.0-10 linux-modules-nvidia-fs-" K10 "=6.8.0-10",
          "kernel " K10 ", which the next boot starts, would have no module", false, K9 },
        { "a new kernel with 64 KiB pages", "nvidia-driver-cuda-libs=3:550.90.07-1.el9 kernel-64k-core=5.14.0-1.el9",
          "kernel-64k-core=5.14.0-2.el9", "kernel 5.14.0-2.el9, which the next boot starts, would have no module",
          false, "5.14.0-1.el9.aarch64+64k" },
        { "something else is removed", UBUNTU, LIBRARIES MODULE("550", K9, "6.8.0-9+1") "nvidia-container-toolkit=",
          "would remove nvidia-container-toolkit", false, K9 },
        { "the libraries are removed", UBUNTU, "libnvidia-compute-550=", "bring nothing in its place", false, K9 },
        { "DKMS", DKMS, "libnvidia-ml1=550.127.05-1 nvidia-kernel-dkms=550.127.05-1 nvidia-persistenced=535.183.01-1",
          "reload 550.127.05", false, K9 },
        { "DKMS without headers", DKMS, "libnvidia-ml1=550.127.05-1 nvidia-kernel-dkms=550.127.05-1",
          "headers are not installed", true, K9 },
        { "a part is missing", DKMS, "libnvidia-ml1=550.127.05-1", "nvidia-kernel-dkms would stay at 550.90.07", false,
          K9 },
        { "two versions", DKMS, "libnvidia-ml1=550.127.05-1 nvidia-kernel-dkms=550.120-1", "half published", false,
          K9 },
        { "only the signatures for the running kernel", UBUNTU " linux-signatures-nvidia-" K9 "=6.8.0-9",
          LIBRARIES "linux-modules-nvidia-550-" K9 "= linux-signatures-nvidia-" K9 "=6.8.0-9+1", "would have no module",
          false, K9 },
        { "the other flavour", "libnvidia-ml1=550.90.07-1 nvidia-open-kernel-dkms=550.90.07-1",
          "libnvidia-ml1=550.127.05-1 nvidia-open-kernel-dkms= nvidia-kernel-dkms=550.127.05-1",
          "flavour, from nvidia-open-kernel-dkms to nvidia-kernel-dkms", false, K9 },
        { "the other flavour, precompiled", UBUNTU,
          LIBRARIES "linux-modules-nvidia-550-" K9 "= " MODULE("550-open", K9, "6.8.0-9"),
          "the proprietary module of driver 550.127.05 is not on offer", false, K9 },
        { "DKMS in place of the precompiled module", UBUNTU,
          LIBRARIES "linux-modules-nvidia-550-" K9 "= nvidia-dkms-550=550.127.05-0u1",
          "no precompiled module of driver 550.127.05", false, K9 },
        { "a flavour that is not in use goes", DKMS " nvidia-open-kernel-dkms=550.90.07-1",
          "libnvidia-ml1=550.127.05-1 nvidia-open-kernel-dkms= nvidia-kernel-dkms=550.127.05-1", "reload 550.127.05",
          false, K9 },
        { "of two flavours, the one in use goes", DKMS " nvidia-open-kernel-dkms=550.90.07-1",
          "libnvidia-ml1=550.127.05-1 nvidia-open-kernel-dkms=550.127.05-1 nvidia-kernel-dkms=",
          "flavour, from nvidia-kernel-dkms", false, K9 },
        { "a new kernel with the module's symbols", ALMA "@" EL2, "kernel-core=" EL2, "reload 550.90.07", false,
          EL1 ".x86_64" },
        { "a new kernel without them", ALMA, "kernel-core=" EL2, "would have no module", false, EL1 ".x86_64" },
        { "a module that is rebuilt for the new kernel alone", ALMA,
          "kernel-core=" EL2 " kmod-nvidia-open=550.90.07-2.el9@" EL2, "reboot 550.90.07", false, EL1 ".x86_64" },
        { "NVIDIA's rpm", "nvidia-driver-cuda-libs=3:550.90.07-1.el9 kernel-core=5.14.0-1.el9",
          "nvidia-driver-cuda-libs=3:550.127.05-1.el9 "
          "kmod-nvidia-550.127.05-5.14.0-427.2=3:550.127.05-3.el9@5.14.0-427.2.el9_4.x86_64",
          "reload 550.127.05", false, "5.14.0-427.2.el9_4.x86_64" },
};

START_TEST(a_transaction_is_judged) {
        Kernel kernel = { transactions[_i].running, .has_module = true, .has_headers = !transactions[_i].no_headers };
        const char *all = arena_printf(scratch, "%s %s", transactions[_i].installed, transactions[_i].changes);
        Installation host = { packages_of(transactions[_i].installed), "550.90.07", kernel, kernel,
                              .modules = modules_of(all) };
        Packages changes = packages_of(transactions[_i].changes);
        Pending pending = {};

        FOREACH(change, changes) {
                const Package *old = package_find(host.packages, change->name);

                APPEND(scratch, pending.changes,
                       { change->name, old ? old->version : NULL, or_else(change->version, NULL) });
        }

        judge_transaction(scratch, &host, &pending);
        ASSERT_SAYS(transactions[_i].name,
                    or_else(pending.blocker, arena_printf(scratch, "%s %s", pending.needs_reboot ? "reboot" : "reload",
                                                          pending.version)),
                    transactions[_i].want);
}
END_TEST

static const char *const automatic_files[] = { "", "[base]\nexcludepkgs = a,\n  b", "[commands]\r\nreboot=never\r\n",
                                               "# only a comment\n" };

START_TEST(the_block_for_dnf_automatic_leaves_no_trace) {
        const char *text = automatic_files[_i], *once = dnf_automatic_with_gate(scratch, text, lines_of("x*"));

        ASSERT_SAYS(text, once, _i == 1 ? "\n[base]\nexcludepkgs = a b x*\n" : "\n[base]\nexcludepkgs = x*\n");
        ASSERT_TEXT("twice", dnf_automatic_with_gate(scratch, once, lines_of("x*")), once);
        ASSERT_TEXT("lifted", dnf_automatic_without_gate(scratch, once), text);
}
END_TEST

/* dnf 5 reads the three files in this order. */
static const struct {
        const char *name, *shipped, *deprecated, *own, *key, *want;
} automatic_settings[] = {
        { "only the shipped file", "[base]\nbest = False\n", NULL, NULL, "best", "False" },
        { "the older place", "[base]\nbest = False\n", "[base]\nbest = True\n", "[base]\n", "best", "True" },
        { "the last file wins", NULL, "[base]\nbest = True\n", "[base]\nbest = no\n", "best", "no" },
        { "the last line wins", NULL, NULL, "[base]\nexclude = a\n[base]\nexclude = b\n", "exclude", "b" },
        { "a list is cleared", NULL, "[base]\nexcludepkgs = a\n", "[base]\nexcludepkgs =\n", "excludepkgs", "" },
        { "an indented line of another key", NULL, NULL, "[base]\nbest = no\nexclude = a\n best = b\n", "best", "no" },
        { "quotes", NULL, NULL, "[base]\nexcludepkgs = \"a b\"\n", "excludepkgs", "a b" },
        { "a byte order mark", NULL, NULL, "\xef\xbb\xbf[base]\r\nbest = no\r\n", "best", "no" },
        { "another section", NULL, NULL, "[commands]\nbest = no\n", "best", NULL },
};

static void put_file(const Root *root, const char *path, const char *text) {
        if (!text)
                return;

        path = root_outer_path(root, path);
        ck_assert_int_ge(mkdir_parents(path), 0);
        ck_assert_int_eq(file_replace(path, text, 0644), 0);
}

START_TEST(dnf_automatic_has_several_files) {
        Root root = { .arena = scratch, .folder = mkdtemp(arena_strdup(scratch, "/tmp/lockstep-automatic-XXXXXX")) };

        ck_assert_ptr_nonnull(root.folder);
        put_file(&root, "/usr/share/dnf5/dnf5-plugins/automatic.conf", automatic_settings[_i].shipped);
        put_file(&root, "/etc/dnf/dnf5-plugins/automatic.conf", automatic_settings[_i].deprecated);
        put_file(&root, "/etc/dnf/automatic.conf", automatic_settings[_i].own);

        const char *value = dnf_automatic_setting(&root, "base", automatic_settings[_i].key);
        tree_remove(root.folder);
        ck_assert_msg(streq(value, automatic_settings[_i].want), "%s: got %s", automatic_settings[_i].name,
                      or_else(value, "nothing"));
}
END_TEST

/* As the first release wrote it, but for white space. STAMP stands for the stamp. */
static const char pending_format_1[] =
        "{\"format\": 1, \"stamp\": STAMP, \"surveyed\": 1798277473000000, \"since\": 1798191073000000,"
        " \"manager\": \"apt\", \"version\": \"550.127.05\", \"needs_reboot\": true, \"brings_kernel\": false,"
        " \"objection\": null, \"requests\": [\"a=2\"], \"changes\": ["
        "{\"name\": \"a\", \"from\": \"1\", \"to\": \"2\"},"
        "{\"name\": \"new\", \"from\": null, \"to\": \"3\"},"
        "{\"name\": \"gone\", \"from\": \"4\", \"to\": null}]}";

/* A host in a new folder, which has nothing but /pending.json. */
static Root root_with_pending(const char *text) {
        Root root = { .arena = scratch, .folder = mkdtemp(arena_strdup(scratch, "/tmp/lockstep-pending-XXXXXX")) };

        ck_assert_ptr_nonnull(root.folder);
        text = text_replace(scratch, text, "STAMP", arena_printf(scratch, "%ju", (uintmax_t) pending_stamp(&root)));
        ck_assert_int_eq(file_replace(arena_printf(scratch, "%s/pending.json", root.folder), text, 0644), 0);
        return root;
}

static Pending pending_of(const Root *root) {
        DriverFacts facts = {};

        setenv("STATE_DIRECTORY", "/", true);
        probe_pending(&(Probe){ root, scratch, &facts });
        unsetenv("STATE_DIRECTORY");
        return facts.pending;
}

static Json *pending_json(const Root *root) {
        Json *json = NULL;
        Bytes text;

        ck_assert_int_ge(root_read(root, "/pending.json", MEBIBYTE, &text), 0);
        ck_assert_int_eq(json_parse(text, &json, &(Error){}), 0);
        return json;
}

START_TEST(format_1_of_the_survey_is_read_and_written) {
        Root root = root_with_pending(pending_format_1);
        _cleanup_json_ Json *released = pending_json(&root);
        Pending pending = pending_of(&root);

        setenv("STATE_DIRECTORY", root.folder, true);
        int r = pending_write(&pending, pending_stamp(&root), &(Error){});
        unsetenv("STATE_DIRECTORY");

        _cleanup_json_ Json *written = pending_json(&root);
        tree_remove(root.folder);

        ck_assert(pending.gated);
        ck_assert(pending.current);
        ck_assert_uint_eq(pending.surveyed, 1798277473000000);
        ck_assert_uint_eq(pending.since, 1798191073000000);
        ck_assert(pending.needs_reboot);
        ck_assert(!pending.brings_kernel);
        ASSERT_TEXT("manager", pending.manager, "apt");
        ASSERT_TEXT("version", pending.version, "550.127.05");
        ASSERT_TEXT("objection", pending.blocker, NULL);
        ASSERT_TEXT("requests", strings_join(scratch, pending.requests, " "), "a=2");
        ASSERT_TEXT("changes", changes_text(pending.changes), "a 1>2, new >3, gone 4>");

        ck_assert_int_eq(r, 0);

        /* Members may be added. */
        Strings keys = json_keys(scratch, released);
        FOREACH(key, keys)
                ck_assert_msg(json_object_equal(json_member(written, *key), json_member(released, *key)), "it wrote %s",
                              json_format(written, false));
}
END_TEST

static const struct {
        const char *name, *old, *replacement;
} pending_faults[] = {
        { "another stamp", "STAMP", "1" },
        { "cut short", "]}", "" },
        { "a newer format", "\"format\": 1", "\"format\": 2" },
        { "no stamp", "\"stamp\": STAMP,", "" },
        { "a blocker that is no text", "\"objection\": null", "\"objection\": 1" },
        { "a change that is no object", "\"changes\": [", "\"changes\": [1," },
};

START_TEST(a_stale_or_damaged_survey_is_gated_and_not_current) {
        const char *text =
                text_replace(scratch, pending_format_1, pending_faults[_i].old, pending_faults[_i].replacement);
        Root root = root_with_pending(text);
        Pending pending = pending_of(&root);

        tree_remove(root.folder);
        ck_assert_msg(pending.gated, "%s: not gated", pending_faults[_i].name);
        ck_assert_msg(!pending.current, "%s: current", pending_faults[_i].name);
}
END_TEST

/* The libraries, the module's source and persistenced, each with this version. */
static const char *revision_of(const char *libraries, const char *dkms, const char *persistenced) {
        Packages packages = {};

        APPEND(scratch, packages, { .name = "libnvidia-ml1", .version = libraries });
        APPEND(scratch, packages, { .name = "libnvidia-ml1:i386", .version = libraries });
        APPEND(scratch, packages, { .name = "nvidia-kernel-dkms", .version = dkms });
        APPEND(scratch, packages, { .name = "nvidia-persistenced", .version = persistenced });
        APPEND(scratch, packages, { .name = "nvidia-kernel-6.1.0-9-amd64", .version = "535.1+9" });
        APPEND(scratch, packages, { .name = "nvidia-container-toolkit", .version = "535.1-9" });
        return packages_revision(scratch, packages, "535.1");
}

START_TEST(a_change_of_any_own_package_is_another_revision) {
        const char *revisions[] = {
                revision_of("535.1", "535.1", "535.1"),       revision_of("535.1-1", "535.1-1", "535.1-1"),
                revision_of("535.1-1", "535.1-2", "535.1-1"), revision_of("535.1-1", "535.1-2", "535.1-2"),
                revision_of("535.1-2", "535.1-2", "535.1-1"), revision_of("535.1-2", "535.1-2", "535.1-2"),
        };
        Strings distinct = {};

        FOREACH_ELEMENT(revision, revisions) {
                ck_assert(name_is_valid(*revision) && name_is_revision(*revision));
                ASSERT_TEXT("version", name_version(scratch, *revision), "535.1");
                strings_add(scratch, &distinct, *revision);
        }
        ck_assert_uint_eq(distinct.n, ELEMENTSOF(revisions));
        ASSERT_TEXT("revision", revision_of("3:535.1-1.el9", "3:535.1-1.el9", "530.1-7"), "535.1-1.el9");
        ck_assert(!name_is_valid("535.1-") && !name_is_valid("535.1-1/..") && !name_is_valid("5-1"));
}
END_TEST

static const struct {
        const char *text;
        HelperOutcome outcome;
        const char *error;
} replies[] = {
        { "", HELPER_UNKNOWN },
        { "{}", HELPER_UNKNOWN },
        { "{\"outcome\": null, \"files\": []}", HELPER_UNKNOWN },
        { "{\"outcome\": \"done\", \"changes\": [{}]}", HELPER_UNKNOWN },
        { "{\"outcome\": \"done\"}", HELPER_DONE },
        { "{\"outcome\": \"failed\"}", HELPER_FAILED, "the helper gives no cause" },
};

START_TEST(a_reply_with_no_outcome_is_no_success) {
        const char *text = replies[_i].text;
        HelperReply reply = {};

        int r = helper_reply_parse(scratch, (Bytes){ text, strlen(text) }, &reply, &(Error){});
        ck_assert_msg((r < 0) == (replies[_i].outcome == HELPER_UNKNOWN), "%s", text);
        ck_assert_msg(reply.outcome == replies[_i].outcome, "%s", text);
        ASSERT_TEXT(text, reply.error, replies[_i].error);
}
END_TEST

void suite_packages(TCase *tc) {
        tcase_add_test(tc, a_change_of_any_own_package_is_another_revision);
        ADD_TABLE(tc, a_reply_with_no_outcome_is_no_success, replies);
        ADD_TABLE(tc, what_waits_behind_the_gate, gates);
        ADD_TABLE(tc, a_pattern_follows_jumps_and_renames, names);
        ADD_TABLE(tc, a_transaction_is_judged, transactions);
        ADD_TABLE(tc, the_block_for_dnf_automatic_leaves_no_trace, automatic_files);
        ADD_TABLE(tc, dnf_automatic_has_several_files, automatic_settings);
        ADD_TABLE(tc, a_kernels_numbers_are_not_the_drivers, versions);
        tcase_add_test(tc, format_1_of_the_survey_is_read_and_written);
        ADD_TABLE(tc, a_stale_or_damaged_survey_is_gated_and_not_current, pending_faults);
}
