/* Whether a package manager or a module's build is at work, and how to keep the package managers out.
 *
 * Each shows it in another way. dpkg, rpm, dnf 5 and akmods hold a lock on a file. dnf 4 and all programs built on
 * libzypp write their PID into one, where it stays after a crash. DKMS and NVIDIA's installer are known only by their
 * processes. A probe tests all of these and takes none. */

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/sysmacros.h>

#include "base/log.h"
#include "host/packages/installed.h"
#include "host/packages/transaction.h"
#include "host/processes.h"

/* It holds the PID of the program that has the lock, and is empty otherwise. */
#define ZYPP_PID_FILE "/run/zypp.pid"
#define PID_TEXT_MAX 32
#define DNF_PID_FILE "/var/lib/dnf/rpmdb_lock.pid"
/* The kernel cuts a process's name at 15 bytes. */
#define BUILDERS "dkms akmods akmodsbuild nvidia-installe"
#define DNF_PROCESSES "*dnf* yum* *python* packagekitd"

/* Columns of /proc/locks: "1: POSIX ADVISORY WRITE PID MAJOR:MINOR:INODE 0 EOF" */
#define COLUMN_PID 4
#define COLUMN_FILE 5

static const struct {
        const char *path;
        bool ours_to_take; /* by transaction_lock() */
} locks[] = {
        { "/var/lib/dpkg/lock-frontend", true },
        { "/var/lib/dpkg/lock", false },
        { "/run/unattended-upgrades.lock", false },
        { "/var/lib/rpm/.rpm.lock", true },
        { "/usr/lib/sysimage/rpm/.rpm.lock", true },
        { "/run/dnf/rpmtransaction.lock", false },
        /* From dnf 5.4 on. It waits for this one, and would fail on rpm's. */
        { "/var/lib/dnf/system-repo.lock", true },
        { AKMODS_LOCK, false },
};

/* A process loses its lock when it closes any descriptor of the file, so it must not probe one that it holds. */
static bool holding_locks;

/* A program that was killed leaves its PID in the file, and that may be anybody's by now. Names do not help: YaST,
 * PackageKit and Salt take the lock too. */
static bool may_run_libzypp(const Root *root, uint64_t pid) {
        Strings lines = {};

        int r = root_grep(root, arena_printf(root->arena, "/proc/%" PRIu64 "/maps", pid), "*/libzypp*", &lines);
        if (errno_is_absent(r) || r == -ESRCH)
                return false;
        return r < 0 || lines.n > 0;
}

/* The PID of the program of libzypp's that has the lock, or 0. */
static uint64_t zypp_lock_holder(const Root *root) {
        const Root quiet = root_unrecorded(root, root->arena);
        const char *line;
        uint64_t pid;

        int r = root_read_line(&quiet, ZYPP_PID_FILE, &line);
        if (r < 0)
                return 0;

        r = parse_number(line, &pid);
        if (r < 0)
                return 0;

        return may_run_libzypp(&quiet, pid) ? pid : 0;
}

/* libzypp reads and writes the file only under this lock, which it holds for a moment. */
static int open_pid_file(void) {
        _cleanup_(closep) int fd = open(ZYPP_PID_FILE, O_RDWR | O_CREAT | O_CLOEXEC, 0644);
        if (fd < 0)
                return negative_errno();
        if (fcntl(fd, F_SETLKW, &(struct flock){ .l_type = F_WRLCK }) < 0)
                return negative_errno();
        return TAKE_FD(fd);
}

/* Through the descriptor, since closing another one of the file would drop the lock. */
static uint64_t read_pid(int fd) {
        char text[PID_TEXT_MAX] = "";

        if (pread(fd, text, sizeof text - 1, 0) < 0)
                return 0;
        return strtoull(text, NULL, 10);
}

/* libzypp takes any process with that PID for the holder, so it must not stay in the file. */
static void zypp_unlock(void) {
        _cleanup_(closep) int fd = open_pid_file();

        if (fd < 0 || read_pid(fd) != (uint64_t) getpid())
                return;
        if (ftruncate(fd, 0) < 0)
                log_warning("Cannot empty " ZYPP_PID_FILE ": %m.");
}

int zypp_lock(Error *error) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        const Root *root = &(Root){ .arena = arena };

        if (!zypper_manages(root))
                return 0;

        _cleanup_(closep) int fd = open_pid_file();
        if (fd < 0)
                return fail(error, fd, "cannot open " ZYPP_PID_FILE ": %s", describe_errno(fd));

        uint64_t holder = read_pid(fd);
        if (may_run_libzypp(root, holder))
                return fail(error, -EBUSY, "a package manager (PID %" PRIu64 ") holds " ZYPP_PID_FILE, holder);

        if (ftruncate(fd, 0) < 0 || dprintf(fd, "%d\n", getpid()) < 0)
                return fail(error, negative_errno(), "cannot write " ZYPP_PID_FILE ": %m");

        atexit(zypp_unlock);
        return 0;
}

/* Whether "MAJOR:MINOR:INODE" from /proc/locks is this file. */
static bool is_same_file(Arena *arena, const char *listed, const struct stat *st) {
        const char *device = arena_printf(arena, "%02x:%02x", major(st->st_dev), minor(st->st_dev));
        const char *inode = arena_printf(arena, ":%ju", (uintmax_t) st->st_ino);

        /* btrfs and overlayfs give stat() another anonymous device than they show there. */
        if (major(st->st_dev) == 0)
                return startswith(listed, "00:") && endswith(listed, inode);
        return streq(startswith(listed, device), inode);
}

/* /proc/locks shows flock() locks too, and needs no permission on the file. */
static bool listed_as_locked(const Probe *p, const struct stat *st, uint64_t *ret_pid) {
        const Root quiet = root_unrecorded(p->root, p->arena);
        Strings lines = {};

        int r = root_grep(&quiet, "/proc/locks", "*WRITE*", &lines);
        probe_check(p, r, "/proc/locks", NEED_ESSENTIAL);

        FOREACH(line, lines) {
                if (!is_same_file(p->arena, text_word(p->arena, *line, COLUMN_FILE), st))
                        continue;

                parse_number(text_word(p->arena, *line, COLUMN_PID), ret_pid);
                return true;
        }
        return false;
}

static bool is_locked(const Probe *p, const char *path, uint64_t *ret_pid) {
        const Root quiet = root_unrecorded(p->root, p->arena);
        struct flock lock = { .l_type = F_WRLCK };
        struct stat st;

        int r = root_stat(&quiet, path, &st);
        if (!probe_check(p, r, path, NEED_IF_PERMITTED))
                return false;

        /* akmods uses flock(), which F_GETLK does not see. */
        if (streq(path, AKMODS_LOCK))
                return listed_as_locked(p, &st, ret_pid);

        _cleanup_(closep) int fd = root_open(&quiet, path);
        if (fd < 0)
                return listed_as_locked(p, &st, ret_pid);
        if (fcntl(fd, F_GETLK, &lock) < 0)
                return listed_as_locked(p, &st, ret_pid);

        *ret_pid = (uint64_t) MAX(lock.l_pid, 0);
        /* rpm takes a read lock for a mere query. */
        return lock.l_type == F_WRLCK;
}

static const char *name_of_pid(const Probe *p, uint64_t pid) {
        const Root quiet = root_unrecorded(p->root, p->arena);
        const char *comm = NULL;

        root_read_line(&quiet, arena_printf(p->arena, "/proc/%" PRIu64 "/comm", pid), &comm);
        return comm;
}

static Transaction held_by(Arena *arena, const char *name, uint64_t pid, const char *path) {
        return (Transaction){
                .sign = arena_printf(arena, "%s (PID %" PRIu64 ") holds %s", name, pid, path),
                .pid = pid,
        };
}

static Transaction find_lock_holder(const Probe *p) {
        FOREACH_ELEMENT(lock, locks) {
                uint64_t pid = 0;

                if (holding_locks && lock->ours_to_take)
                        continue;

                if (is_locked(p, lock->path, &pid))
                        return held_by(p->arena, or_else(name_of_pid(p, pid), "a process"), pid, lock->path);
        }
        return (Transaction){};
}

static Transaction find_dnf(const Probe *p) {
        const Root quiet = root_unrecorded(p->root, p->arena);
        const char *line;
        uint64_t pid = 0;

        int r = root_read_line(&quiet, DNF_PID_FILE, &line);
        if (r < 0)
                return (Transaction){};

        r = parse_number(line, &pid);
        if (r < 0)
                return (Transaction){};

        /* A file that a crash left behind may name anybody's process by now. */
        const char *name = name_of_pid(p, pid);
        if (!matches(name, DNF_PROCESSES))
                return (Transaction){};

        return held_by(p->arena, name, pid, DNF_PID_FILE);
}

/* zypper runs rpm once for each package, so rpm's lock is free in the middle of its transactions. */
static Transaction find_zypper(const Probe *p) {
        uint64_t pid = zypp_lock_holder(p->root);
        if (pid == 0)
                return (Transaction){};

        return held_by(p->arena, or_else(name_of_pid(p, pid), "a process"), pid, ZYPP_PID_FILE);
}

static Transaction find_builder(const Probe *p) {
        Processes builders = {};

        int r = processes_named(p->root, BUILDERS, &builders);
        probe_check(p, r, "/proc", NEED_ESSENTIAL);

        FOREACH(builder, builders) {
                /* "dkms status" changes nothing. */
                if (strings_contain(builder->arguments, "status"))
                        continue;

                return (Transaction){
                        .sign = arena_printf(p->arena, "%s (PID %" PRIu64 ") is running", builder->comm, builder->pid),
                        .pid = builder->pid,
                };
        }
        return (Transaction){};
}

void probe_transaction(const Probe *p) {
        Transaction *transaction = &p->facts->transaction;

        if (!transaction->sign)
                *transaction = find_zypper(p);
        if (!transaction->sign)
                *transaction = find_lock_holder(p);
        if (!transaction->sign)
                *transaction = find_dnf(p);
        if (!transaction->sign)
                *transaction = find_builder(p);
}

int transaction_lock(Error *error) {
        int r = zypp_lock(error);
        if (r < 0)
                return r;

        FOREACH_ELEMENT(lock, locks) {
                if (!lock->ours_to_take)
                        continue;

                /* Left open on purpose: the lock lasts as long as the descriptor. */
                int fd = open(lock->path, O_RDWR | O_CLOEXEC);
                if (fd < 0) {
                        if (errno == ENOENT || errno == EROFS)
                                continue;
                        return fail(error, negative_errno(), "cannot open %s: %m", lock->path);
                }

                if (fcntl(fd, F_SETLK, &(struct flock){ .l_type = F_WRLCK }) < 0)
                        return fail(error, -EBUSY, "a package manager holds %s", lock->path);
        }

        holding_locks = true;
        return 0;
}
