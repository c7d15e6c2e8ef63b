#include <endian.h>
#include <fcntl.h>
#include <fts.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>

#include "base/codec.h"
#include "base/log.h"
#include "base/paths.h"
#include "base/process.h"
#include "base/root.h"
#include "host/driver/build.h"
#include "host/room.h"
#include "host/upgrade/test-build.h"

#define BUILD_TOOLS "cc gcc* *-gcc* clang* as ld ld.* make objcopy strip pahole"
#define BUILD_PACKAGES                                                                                               \
        "dkms make gcc gcc-[0-9] gcc-[0-9][0-9] binutils clang* lld* dwarves pahole linux-headers-* linux-kbuild-* " \
        "proxmox-headers-* kernel*-devel *ofed-kernel* *ofa_kernel*"

/* How the compiler, the linker, make and the shell say that the host had too little of something. */
#define SHORTAGES                                                                                                \
        "*No?space?left?on?device* *Disk?quota?exceeded* *Cannot?allocate?memory* *memory?exhausted* "           \
        "*out?of?memory?allocating* *ERROR:?out?of?memory *Killed?signal* *:?Killed?(program* *with?signal?9?* " \
        "make*?Killed make*?Error?137 *bad?exit?status:?137*"

#define FORMAT 1
#define UNIT "gpu-lockstep-trial.service"
#define DKMS_TREE "/var/lib/dkms"
#define BUILD_TIMEOUT (2 * USEC_PER_HOUR)
#define TOOL_TIMEOUT (10 * USEC_PER_MINUTE)
#define LOG_MAX (256 * MEBIBYTE)
#define RETRY_FIRST (2 * USEC_PER_HOUR)
#define RETRY_MOST USEC_PER_DAY
/* With less than this free after a failure, the log may have had no room to say so. */
#define ROOM_MIN (16 * MEBIBYTE)
#define SIGNATURE_MAGIC "~Module signature appended~\n"

DEFINE_CLEANUP(FTS *, fts_close)

/* The time of the last change cannot be set, so it also shows a file that was replaced by an older one. */
static uint64_t file_stamp(const char *path, const struct stat *st) {
        _cleanup_(arena_freep) Arena *arena = arena_new();

        return text_hash(arena_printf(arena, "%s %" PRIu64 " %" PRIu64, path, (uint64_t) st->st_size,
                                      usec_from_timespec(st->st_ctim)));
}

/* Of a file, or of all the files below a folder. A sum does not depend on their order. */
static uint64_t tree_stamp(const Root *root, const char *path) {
        const char *resolved;
        uint64_t sum = 0;

        if (root_resolve(root, path, &resolved) < 0)
                return 0;

        char *tops[] = { arena_strdup(root->arena, root_outer_path(root, resolved)), NULL };
        _cleanup_(fts_closep) FTS *walk = must(fts_open(tops, FTS_PHYSICAL | FTS_NOCHDIR, NULL));

        for (FTSENT *entry = fts_read(walk); entry; entry = fts_read(walk))
                if (entry->fts_info == FTS_F || entry->fts_info == FTS_SL)
                        sum += file_stamp(entry->fts_path, entry->fts_statp);

        /* With the link's name, so that pointing cc at another compiler counts. */
        return text_hash(arena_printf(root->arena, "%s %" PRIu64, path, sum));
}

uint64_t build_inputs_stamp(const Root *root, const char *release, const char *search_path) {
        Arena *arena = root->arena;
        const char *patterns[] = {
                arena_printf(arena, "/lib/modules/%s/build source", release),
                /* Distributions keep these apart, behind links. */
                arena_printf(arena, "/lib/modules/%s/build/scripts tools", release),
                "/usr/lib libexec/gcc/*/*/cc1",
                "/usr/sbin bin/dkms",
                "/etc/dkms/*.conf framework.conf.d",
                /* nvidia-peermem is built against these, if they are there. */
                "/usr/src/ofa_kernel",
                "/var/lib/dkms/mlnx-ofed-kernel",
        };
        Strings folders = text_split(arena, search_path, ":");
        uint64_t sum = text_hash(search_path);
        Strings inputs = {};

        FOREACH_ELEMENT(pattern, patterns)
                strings_extend(arena, &inputs, root_glob(root, *pattern));
        FOREACH(folder, folders)
                strings_extend(arena, &inputs, root_glob(root, arena_printf(arena, "%s/" BUILD_TOOLS, *folder)));

        FOREACH(input, inputs)
                sum += tree_stamp(root, *input);

        /* A stored number has to fit a signed integer. */
        return sum & INT64_MAX;
}

static uint64_t inputs_of(Arena *arena, const TestBuild *build) {
        return build_inputs_stamp(&(Root){ .arena = arena }, build->release, build->search_path);
}

const char *build_input_among(Changes changes) {
        FOREACH(change, changes)
                if (change->to && matches(change->name, BUILD_PACKAGES))
                        return change->name;
        return NULL;
}

/* result.json. It is written last, so it vouches for the modules. */
typedef struct Result {
        uint64_t inputs;
        const char *failure; /* NULL if it was built */

        /* Only if the failure is the host's, and not the driver's. */
        uint64_t attempts;
        usec_t retry_at; /* wall clock */
} Result;

#define SELF Result
static const Schema result_schema = SCHEMA(NUMBER(inputs), STRING(failure), NUMBER(attempts), NUMBER(retry_at));
#undef SELF

/* The end of a signed module. The signature lies just before it. */
typedef struct SignatureTrailer {
        uint8_t unused[8];
        uint32_t length; /* big-endian */
        char magic[sizeof SIGNATURE_MAGIC - 1];
} SignatureTrailer;

static const char *const unit_properties[] = {
        "Description=Test build of the NVIDIA driver by gpu-lockstep",
        "PartOf=gpu-lockstep-survey.service",
        /* The jobs come first. */
        "Nice=19",
        "CPUWeight=10",
        "IOWeight=10",
        "OOMScoreAdjust=1000",
        /* DKMS and NVIDIA's dkms.conf start as many compilers as nproc says, and nproc obeys this. */
        "Environment=OMP_THREAD_LIMIT=8",
        /* It changes nothing. */
        "ProtectSystem=strict",
        "ProtectHome=read-only",
        "PrivateTmp=yes",
        "PrivateDevices=yes",
        "PrivateNetwork=yes",
        /* With no program to sign with, DKMS does not make a key either. */
        "Environment=sign_file=/dev/null",
};

static const char *path_in(Arena *arena, const TestBuild *build, const char *name) {
        return arena_printf(arena, "%s/%s/%s", build->folder, build->release, name);
}

static const char *log_path(Arena *arena, const TestBuild *build) {
        return path_in(arena, build, "make.log");
}

/* Stands for DKMS's tree while the build runs. */
static const char *private_tree(Arena *arena, const TestBuild *build) {
        return path_in(arena, build, "dkms");
}

static const char *version_folder(Arena *arena, const TestBuild *build) {
        return arena_printf(arena, "%s/%s/%s", private_tree(arena, build), build->name, build->version);
}

static bool result_load(Arena *arena, const TestBuild *build, uint64_t inputs, Result *ret) {
        Result result = {};
        Bytes text;

        if (file_read(arena, path_in(arena, build, "result.json"), MEBIBYTE, &text) < 0)
                return false;
        if (codec_parse(arena, &result_schema, FORMAT, text, &result, &(Error){}) < 0)
                return false;
        if (result.inputs != inputs)
                return false;

        /* That is how a person asks for another try. */
        if (access(log_path(arena, build), F_OK) < 0)
                return false;

        *ret = result;
        return true;
}

bool test_build_is_current(Arena *arena, const TestBuild *build) {
        Result result;

        return result_load(arena, build, inputs_of(arena, build), &result) && !result.failure;
}

/* The private tree is mounted over DKMS's own, since a module has the paths of its source files in it. The host's other
 * DKMS modules stay in sight, since the build may look for them. */
static Strings mount_properties(Arena *arena, const TestBuild *build) {
        Strings others = root_glob(&(Root){ .arena = arena }, DKMS_TREE "/*");
        Strings properties = {};

        APPEND(arena, properties, arena_printf(arena, "BindPaths=%s:" DKMS_TREE, private_tree(arena, build)));
        FOREACH(other, others)
                if (!streq(path_basename(*other), build->name) && !matches(*other, "*/mok.*"))
                        APPEND(arena, properties, arena_printf(arena, "BindReadOnlyPaths=-%s", *other));
        return properties;
}

static Command build_command(Arena *arena, const TestBuild *build, const char *dkms) {
        Strings words = strings_of(arena, ARGV("systemd-run", "--quiet", "--pipe", "--collect", ("--unit=" UNIT)));
        Strings properties = mount_properties(arena, build);

        FOREACH_ELEMENT(property, unit_properties)
                APPEND(arena, properties, *property);
        APPEND(arena, properties, arena_printf(arena, "Environment=LC_ALL=C PATH=%s", build->search_path));
        APPEND(arena, properties, arena_printf(arena, "RuntimeMaxSec=%" PRIu64, BUILD_TIMEOUT / USEC_PER_SEC));

        FOREACH(property, properties)
                APPEND(arena, words, arena_printf(arena, "--property=%s", *property));

        strings_extend(
                arena, &words,
                strings_of(arena, ARGV("--wait", dkms, "build", "--dkmstree", DKMS_TREE, "--sourcetree", build->sources,
                                       "-m", build->name, "-v", build->version, "-k", build->release)));
        return (Command){ .argv = strings_argv(arena, words), .timeout = BUILD_TIMEOUT + TOOL_TIMEOUT };
}

int module_unsign(const char *path) {
        _cleanup_(closep) int fd = open(path, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
        if (fd < 0)
                return negative_errno();

        for (;;) {
                SignatureTrailer trailer;

                off_t end = lseek(fd, -(off_t) sizeof trailer, SEEK_END);
                if (end < 0 || read(fd, &trailer, sizeof trailer) != sizeof trailer)
                        return -EBADMSG;
                if (memcmp(trailer.magic, SIGNATURE_MAGIC, sizeof trailer.magic) != 0)
                        return 0;
                if (be32toh(trailer.length) > end)
                        return -EBADMSG;

                if (ftruncate(fd, end - be32toh(trailer.length)) < 0)
                        return negative_errno();
        }
}

static int module_decompress(const char *path, Error *error) {
        if (endswith(path, ".xz"))
                return program_run(ARGV("xz", "--decompress", path), TOOL_TIMEOUT, error);
        if (endswith(path, ".gz"))
                return program_run(ARGV("gzip", "--decompress", path), TOOL_TIMEOUT, error);
        if (endswith(path, ".zst"))
                return program_run(ARGV("zstd", "--decompress", "--rm", path), TOOL_TIMEOUT, error);
        return 0;
}

/* The override checks these with the same program. */
static int write_checksums(Arena *arena, const TestBuild *build, Error *error) {
        Strings words = strings_of(arena, ARGV("sha256sum", "--"));
        const char *path = path_in(arena, build, "SHA256SUMS");
        Exit exit;

        strings_extend(arena, &words, root_glob(&(Root){ .arena = arena }, path_in(arena, build, "module/*")));

        int r = program_ask(arena, (Command){ .argv = strings_argv(arena, words), .timeout = TOOL_TIMEOUT }, &exit,
                            error);
        if (r < 0)
                return r;

        r = file_replace(path, exit.output, 0644);
        if (r < 0)
                return fail(error, r, "cannot write %s: %s", path, describe_errno(r));
        return 0;
}

/* Undoes what DKMS did after make, since the install will do that again, with the host's own key. */
static int keep_modules(Arena *arena, const TestBuild *build, Error *error) {
        const Root *root = &(Root){ .arena = arena };
        const char *kept = path_in(arena, build, "module");

        Strings built =
                root_glob(root, arena_printf(arena, "%s/%s/*/module", version_folder(arena, build), build->release));
        if (built.n != 1)
                return fail(error, -ENOENT, "DKMS reports success, and has left no modules");
        if (rename(built.items[0], kept) < 0)
                return fail(error, negative_errno(), "cannot move %s: %m", built.items[0]);

        Strings files = root_glob(root, arena_printf(arena, "%s/*", kept));
        FOREACH(file, files) {
                int r = module_decompress(*file, error);
                if (r < 0)
                        return r;
        }

        files = root_glob(root, arena_printf(arena, "%s/*.ko", kept));
        FOREACH(file, files) {
                int r = module_unsign(*file);
                if (r < 0)
                        return fail(error, r, "cannot read %s: %s", *file, describe_errno(r));
        }

        int r = tree_sync(kept);
        if (r < 0)
                return fail(error, r, "cannot write %s: %s", kept, describe_errno(r));
        return write_checksums(arena, build, error);
}

/* make's output, and then DKMS's own. */
static const char *log_text(Arena *arena, const TestBuild *build, const Exit *exit) {
        const char *pattern = arena_printf(arena, "%s/build/make.log", version_folder(arena, build));
        Bytes make = { "", 0 };

        if (file_read(arena, pattern, LOG_MAX, &make) == -ENOENT) {
                pattern = arena_printf(arena, "%s/*/*/log/make.log", version_folder(arena, build));

                Strings logs = root_glob(&(Root){ .arena = arena }, pattern);
                if (logs.n > 0)
                        file_read(arena, logs.items[0], LOG_MAX, &make);
        }
        return arena_printf(arena, "%s\n%s", make.data, exit->output);
}

/* In quotes, and without the build's folder, which the host does not have. */
static const char *first_error(Arena *arena, const TestBuild *build, const char *log, const Exit *exit) {
        const char *folder = arena_printf(arena, DKMS_TREE "/%s/%s/build/", build->name, build->version);
        Strings lines = text_split(arena, text_replace(arena, log, folder, ""), "\n");
        const char *line = build_first_error(arena, lines);

        return arena_printf(arena, "\"%s\"", or_else(line, text_excerpt(arena, exit->output)));
}

/* What the host had too little of for a build that has failed, as a clause; or NULL. */
static const char *find_shortage(Arena *arena, const TestBuild *build, const char *log, usec_t duration) {
        Strings lines = text_split(arena, log, "\n");
        Error error;

        if (duration >= BUILD_TIMEOUT)
                return arena_printf(arena, "it did not end within %s", timespan_format(arena, BUILD_TIMEOUT));

        FOREACH(line, lines)
                if (matches(*line, SHORTAGES))
                        return arena_printf(arena, "it ran out of room or memory: \"%s\"", text_excerpt(arena, *line));

        if (room_check(arena, (Demands){ &(Demand){ private_tree(arena, build), ROOM_MIN }, 1 }, &error) < 0)
                return arena_printf(arena, "it has filled the disk: %s", error.message);
        return NULL;
}

/* Gives DKMS's verdict. An error means that there is none, and -EOPNOTSUPP that DKMS could not even be started. */
static int compile(Arena *arena, const TestBuild *build, const char **ret_log, const char **ret_failure, Error *error) {
        const char *dkms = program_find(arena, "dkms");
        usec_t began = clock_now(CLOCK_MONOTONIC);
        Exit exit = { .output = "" };

        if (!dkms)
                return fail(error, -EOPNOTSUPP, "dkms is not installed");

        int ended = program_ask(arena, build_command(arena, build, dkms), &exit, error);
        const char *log = log_text(arena, build, &exit);

        *ret_log = log;
        if (ended >= 0) {
                *ret_failure = NULL;
                return keep_modules(arena, build, error);
        }

        const char *shortage = find_shortage(arena, build, log, clock_now(CLOCK_MONOTONIC) - began);
        if (shortage)
                return fail(error, -EAGAIN, "%s", shortage);

        /* DKMS 3.2 only warns of a kernel that the source excludes. */
        if (strstr(exit.output, "Error!") || strstr(exit.output, "BUILD_EXCLUSIVE")) {
                *ret_failure = first_error(arena, build, log, &exit);
                return 0;
        }

        if (access(version_folder(arena, build), F_OK) >= 0)
                return fail(error, -EINTR, "it was cut off, as the journal of " UNIT " may explain");
        if (ended == -EPROTO)
                error_format(error, "systemd-run %s", exit_describe(arena, &exit));
        return -EOPNOTSUPP;
}

static int result_save(Arena *arena, const TestBuild *build, const char *log, const Result *result, Error *error) {
        const char *path = path_in(arena, build, "result.json");

        int r = file_replace(log_path(arena, build), log, 0644);
        if (r < 0)
                return fail(error, r, "cannot write %s: %s", log_path(arena, build), describe_errno(r));

        r = file_replace(path, codec_format(arena, &result_schema, FORMAT, result), 0644);
        if (r < 0)
                return fail(error, r, "cannot write %s: %s", path, describe_errno(r));
        return 0;
}

/* Replaces the result, which has the inputs and the attempts so far. */
static int build_anew(Arena *arena, const TestBuild *build, Result *result, Error *error) {
        const char *tree = private_tree(arena, build);
        Result fresh = { .inputs = result->inputs };
        const char *log = "";

        /* One may have outlived a survey that was killed. */
        program_run(ARGV("systemctl", "stop", UNIT), TOOL_TIMEOUT, &(Error){});
        unlink(path_in(arena, build, "result.json"));
        tree_remove(path_in(arena, build, ""));

        int r = room_check(arena, (Demands){ &(Demand){ tree, build->room }, 1 }, error);
        if (r < 0)
                return r;

        r = mkdir_parents(arena_printf(arena, "%s/", tree));
        if (r < 0)
                return fail(error, r, "cannot make %s: %s", tree, describe_errno(r));

        log_info("Starting a test build of driver %s for kernel %s.", build->version, build->release);
        r = compile(arena, build, &log, &fresh.failure, error);
        tree_remove(tree);
        if (r == -EOPNOTSUPP)
                return r;

        /* The jobs need what it has run out of, so it is not repeated with each survey. */
        if (r < 0) {
                fresh.failure = arena_strdup(arena, error->message);
                fresh.attempts = result->attempts + 1;
                fresh.retry_at = clock_now(CLOCK_REALTIME) + back_off(fresh.attempts, RETRY_FIRST, RETRY_MOST);
        }

        *result = fresh;
        return result_save(arena, build, log, result, error);
}

static bool retry_is_due(const Result *result) {
        usec_t now = clock_now(CLOCK_REALTIME);

        if (result->attempts == 0)
                return false;

        /* The clock may have been set back. */
        return now >= result->retry_at || result->retry_at - now > RETRY_MOST;
}

const char *test_build_run(Arena *arena, const TestBuild *build) {
        /* Taken first, so that a change during the build makes its result out of date. */
        Result result = { .inputs = inputs_of(arena, build) };
        Error error;

        if (!result_load(arena, build, result.inputs, &result) || retry_is_due(&result)) {
                int r = build_anew(arena, build, &result, &error);
                if (r == -EOPNOTSUPP) {
                        log_warning("Going on without a test build: %s.", error.message);
                        return NULL;
                }
                if (r < 0)
                        return arena_printf(arena, "The test build of driver %s for kernel %s has no result: %s.",
                                            build->version, build->release, error.message);
        }

        if (!result.failure)
                return NULL;
        if (result.attempts > 0)
                return arena_printf(arena,
                                    "The test build of driver %s for kernel %s has no result: %s. It is repeated after "
                                    "%s, or within half an hour if you remove %s.",
                                    build->version, build->release, result.failure,
                                    timestamp_format(arena, result.retry_at), log_path(arena, build));
        return arena_printf(arena,
                            "Driver %s does not build for kernel %s: %s. The log is %s; if you remove it, the build is "
                            "repeated within half an hour.",
                            build->version, build->release, result.failure, log_path(arena, build));
}

static const char override_text[] =
#include "dkms-override.inc"
        ;

/* The override is in force while this holds its lock. */
static int override_fd = -1;

static const char *override_path(Arena *arena) {
        return arena_printf(arena, "%s/dkms-override", runtime_directory());
}

static int override_write(Arena *arena, const TestBuild *build) {
        const char *path = override_path(arena);
        const char *text = arena_printf(arena, "test_build_folder=%s\ntest_build_sources=%s\n\n%s", build->folder,
                                        build->sources, override_text);

        int r = mkdir_parents(path);
        if (r < 0)
                return r;

        r = file_replace(path, text, 0644);
        if (r < 0)
                return r;

        _cleanup_(closep) int fd = open(path, O_RDONLY | O_CLOEXEC);
        if (fd < 0)
                return negative_errno();
        if (flock(fd, LOCK_EX | LOCK_NB) < 0)
                return negative_errno();

        override_fd = TAKE_FD(fd);
        return 0;
}

void build_reuse_offer(Arena *arena, const TestBuild *build) {
        const char *link = arena_printf(arena, "/etc/dkms/%s-%s-%s.conf", build->name, build->version, build->release);

        if (override_fd < 0) {
                int r = override_write(arena, build);
                if (r < 0) {
                        log_warning("Not reusing the test build: cannot write %s: %s.", override_path(arena),
                                    describe_errno(r));
                        return;
                }
        }

        /* This fails if the administrator has a file of that name. */
        if (symlink(override_path(arena), link) < 0) {
                log_warning("Not reusing the test build: cannot make %s: %m.", link);
                return;
        }

        log_info("Offering DKMS the test build for kernel %s.", build->release);
}

void build_reuse_withdraw(void) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        const Root *root = &(Root){ .arena = arena };
        Strings names = {};

        root_list(root, "/etc/dkms", "*.conf", &names);
        FOREACH(name, names) {
                const char *link = arena_printf(arena, "/etc/dkms/%s", *name);
                const char *target;

                if (root_readlink(root, link, &target) >= 0 && streq(target, override_path(arena)))
                        unlink(link);
        }

        unlink(override_path(arena));
        closep(&override_fd);
        override_fd = -1;
}
