#include <fcntl.h>
#include <sys/statvfs.h>

#include "host/driver/build.h"
#include "host/driver/modinfo.h"
#include "host/room.h"
#include "host/upgrade/prepare.h"
#include "host/upgrade/test-build.h"
#include "suites.h"

#define RELEASE "6.8.0-9-generic"
#define SEARCH_PATH "/opt/toolchain:/usr/sbin:/usr/bin"
#define V100 0x1db4
#define A100 0x20b0
#define B200 0x2901
#define UNKNOWN_GPU 0x7777
#define LEGACY_A100 "{\"chips\": [{\"devid\": \"0x20B0\", \"legacybranch\": \"580.xx\"}]}"

static char folder[] = "/tmp/gpu-lockstep-test.XXXXXX";
static Root root;

static void root_make(void) {
        root = (Root){ .arena = scratch, .folder = mkdtemp(folder) };
        ck_assert(root.folder);
}

static void root_remove(void) {
        tree_remove(root.folder);
}

static const char *put_bytes(const char *path, Bytes content) {
        const char *outer = root_outer_path(&root, path);

        ck_assert_int_eq(mkdir_parents(outer), 0);

        _cleanup_(closep) int fd = open(outer, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
        ck_assert_int_eq(fd_write_all(fd, content.data, content.size), 0);
        return outer;
}

static void put(const char *path, const char *text) {
        put_bytes(path, (Bytes){ text, strlen(text) });
}

static const struct {
        const char *name;
        uint64_t device;
        const char *version;
        const char *list_folder, *list;
        const char *license, *alias; /* of the new module; with no license there is none yet */
        bool installed_open;
        const char *blocker;
} supports[] = {
        { "a branch that drops Volta", V100, "590.44.01", .blocker = "branch 580 is the last" },
        { "the last branch for Volta", V100, "580.95.05", .license = "NVIDIA" },
        { "a downgrade to before Blackwell", B200, "550.120", .blocker = "newer than that branch" },
        { "Debian's list", A100, "590.44.01", "nvidia-driver", LEGACY_A100, .blocker = "branch 580 is the last" },
        { "Ubuntu's list", A100, "590.44.01", "nvidia-kernel-common-590", LEGACY_A100, .blocker = "branch 580" },
        { "the list of another branch", A100, "590.44.01", "nvidia-kernel-common-570", LEGACY_A100, .blocker = NULL },
        { "a damaged list", A100, "590.44.01", "nvidia-driver", "{\"chips\": [", .blocker = NULL },
        { "a GPU that nobody lists", UNKNOWN_GPU, "590.44.01", "nvidia-driver", LEGACY_A100, .blocker = NULL },
        { "the open module on Volta", V100, "580.95.05", .license = "Dual MIT/GPL", .blocker = "from Turing on" },
        { "the proprietary module on Blackwell", B200, "580.95.05", .license = "NVIDIA", .blocker = "only the open" },
        { "no module yet, after the open one", B200, "580.95.05", .installed_open = true, .blocker = NULL },
        { "no module yet, after the proprietary one", B200, "580.95.05", .blocker = "only the open" },
        { "aliases that have it", A100, "580.95.05", .license = "NVIDIA", .alias = "pci:v000010DEd*" },
        { "aliases that lack it", A100, "580.95.05", .license = "NVIDIA", .alias = "pci:v000010DEd00002330*",
          .blocker = "aliases do not list it" },
};

START_TEST(the_new_driver_has_to_support_the_gpus) {
        __typeof__(supports[0]) *row = &supports[_i];
        DriverFacts facts = { .loaded = "570.86.15", .disk = { .path = "/nvidia.ko", .open = row->installed_open } };
        Modinfo info = { .version = row->version, .license = row->license };

        /* The installed driver's list has it as current, which says nothing of the new one. */
        APPEND(scratch, facts.gpus,
               { .address = "0000:01:00.0",
                 .driver = "nvidia",
                 .device = row->device,
                 .modalias = arena_printf(scratch, "pci:v000010DEd%08Xsv0", (unsigned) row->device),
                 .listed.source = "/old/supported-gpus.json" });

        if (row->list)
                put(arena_printf(scratch, "/usr/share/doc/%s/supported-gpus.json", row->list_folder), row->list);
        if (row->alias)
                APPEND(scratch, info.aliases, row->alias);

        const char *blocker =
                support_blocker(&(Probe){ &root, scratch, &facts }, &root, row->version, row->license ? &info : NULL);
        ASSERT_SAYS(row->name, blocker, row->blocker);
        ASSERT_TEXT("the host's facts", facts.gpus.items[0].listed.source, "/old/supported-gpus.json");
}
END_TEST

START_TEST(demands_on_one_file_system_add_up) {
        struct statvfs st;
        Error error;

        ck_assert_int_eq(statvfs(root.folder, &st), 0);

        uint64_t two_thirds = (uint64_t) st.f_bavail * st.f_frsize / 3 * 2;
        Demand demands[] = {
                { root.folder, two_thirds },
                { root_outer_path(&root, "/not/there/yet"), two_thirds },
        };

        ck_assert_int_eq(room_check(scratch, (Demands){ demands + 1, 1 }, &error), 0);
        ck_assert_int_eq(room_check(scratch, (Demands){ demands, 2 }, &error), -ENOSPC);
        ASSERT_SAYS("the cause", error.message, " MiB free, and needs ");
}
END_TEST

static const struct {
        const char *path;
        bool matters;
} edits[] = {
        { "/usr/src/headers/include/linux/pci.h", true },
        { "/usr/src/headers/.config", true },
        { "/usr/bin/x86_64-linux-gnu-gcc-12", true },
        { "/usr/lib/gcc/x86_64-linux-gnu/12/cc1", true },
        { "/opt/toolchain/cc", true },
        { "/usr/local/bin/cc", false },
        { "/usr/sbin/dkms", true },
        { "/etc/dkms/nvidia.conf", true },
        { "/etc/dkms/framework.conf.d/key.conf", true },
        { "/usr/src/ofa_kernel/default/Module.symvers", true },
        { "/usr/bin/nvidia-smi", false },
        { "/lib/modules/" RELEASE "/modules.dep", false },
        { "/lib/modules/6.9.0-1-generic/build/.config", false },
};

START_TEST(a_build_is_out_of_date_once_an_input_changes) {
        put("/usr/src/headers/include/linux/pci.h", "old");
        put("/lib/modules/" RELEASE "/modules.dep", "old");
        ck_assert_int_eq(symlink("/usr/src/headers", root_outer_path(&root, "/lib/modules/" RELEASE "/build")), 0);

        uint64_t before = build_inputs_stamp(&root, RELEASE, SEARCH_PATH);
        put(edits[_i].path, "changed");
        ck_assert_msg((build_inputs_stamp(&root, RELEASE, SEARCH_PATH) != before) == edits[_i].matters, "%s",
                      edits[_i].path);
}
END_TEST

START_TEST(an_upgrade_may_bring_its_own_toolchain) {
        Changes changes = {};

        APPEND(scratch, changes, { .name = "nvidia-dkms-580", .to = "580.95.05-0ubuntu1" });
        APPEND(scratch, changes, { .name = "gcc-12", .from = "12.2.0-14" });
        ASSERT_TEXT("none", build_input_among(changes), NULL);

        APPEND(scratch, changes, { .name = "dkms", .from = "3.0.10-8", .to = "3.2.2-1" });
        ASSERT_TEXT("dkms", build_input_among(changes), "dkms");
}
END_TEST

#define BYTES(text) \
        { text, sizeof(text) - 1 }
#define MODULE "A module is longer than the trailer of a signature."
#define TRAILER(length) "\0\0\2\0\0\0\0\0\0\0\0" length "~Module signature appended~\n"

static const struct {
        const char *name;
        Bytes file;
        int result;
} signatures[] = {
        { "unsigned", BYTES(MODULE), 0 },
        { "signed", BYTES(MODULE "sig" TRAILER("\3")), 0 },
        { "signed twice", BYTES(MODULE "sig" TRAILER("\3") "other" TRAILER("\5")), 0 },
        { "a signature longer than the file", BYTES(MODULE TRAILER("\377")), -EBADMSG },
        { "empty", BYTES(""), -EBADMSG },
};

START_TEST(a_kept_module_has_no_signature) {
        const char *path = put_bytes("/nvidia.ko", signatures[_i].file);
        Bytes left;

        ck_assert_msg(module_unsign(path) == signatures[_i].result, "%s", signatures[_i].name);
        ck_assert_int_eq(file_read(scratch, path, MEBIBYTE, &left), 0);
        ck_assert_uint_eq(left.size, signatures[_i].result == 0 ? strlen(MODULE) : signatures[_i].file.size);
}
END_TEST

START_TEST(the_compiler_says_best_why_a_build_failed) {
        Strings lines = text_split(scratch, "make: *** [nv.o] Error 1|nv.c:1: error: one|nv.c:2: error: two", "|");

        ASSERT_TEXT("the compiler's", build_first_error(scratch, lines), "nv.c:1: error: one");
        lines.n = 1;
        ASSERT_TEXT("make's", build_first_error(scratch, lines), "make: *** [nv.o] Error 1");
}
END_TEST

void suite_prepare(TCase *tc) {
        tcase_add_checked_fixture(tc, root_make, root_remove);
        ADD_TABLE(tc, the_new_driver_has_to_support_the_gpus, supports);
        tcase_add_test(tc, demands_on_one_file_system_add_up);
        ADD_TABLE(tc, a_build_is_out_of_date_once_an_input_changes, edits);
        tcase_add_test(tc, an_upgrade_may_bring_its_own_toolchain);
        ADD_TABLE(tc, a_kept_module_has_no_signature, signatures);
        tcase_add_test(tc, the_compiler_says_best_why_a_build_failed);
}
