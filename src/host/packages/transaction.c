#include <fcntl.h>
#include <inttypes.h>
#include <sys/sysmacros.h>

#include "host/packages/transaction.h"
#include "host/processes.h"

#define DNF_PID_FILE "/var/lib/dnf/rpmdb_lock.pid"
/* The kernel cuts a process's name at 15 bytes. */
#define BUILDERS "dkms akmods akmodsbuild nvidia-installe"

static const struct {
        const char *path;
        bool ours_to_take;
} locks[] = {
        { "/var/lib/dpkg/lock-frontend", true },
        { "/var/lib/dpkg/lock", false },
        { "/run/unattended-upgrades.lock", false },
        { "/var/lib/rpm/.rpm.lock", true },
        { "/usr/lib/sysimage/rpm/.rpm.lock", true },
        { "/run/dnf/rpmtransaction.lock", false },
        { AKMODS_LOCK, false },
};

/* A process loses its lock when it closes any descriptor of the file, so it must not probe one that it holds. */
static bool holding_locks;

/* This shows flock() locks too, and needs no permission on the file. */
static bool listed_as_locked(const Probe *p, const struct stat *st, uint64_t *ret_pid) {
        const Root quiet = root_unrecorded(p->root, p->arena);
        const char *file =
                arena_printf(p->arena, "%02x:%02x:%ju", major(st->st_dev), minor(st->st_dev), (uintmax_t) st->st_ino);
        Strings lines = {};

        probe_check(p, root_grep(&quiet, "/proc/locks", "*WRITE*", &lines), "/proc/locks", NEED_ESSENTIAL);
        FOREACH(line, lines) {
                const char *listed = text_word(p->arena, *line, 5);

                /* btrfs and overlayfs give stat() another device than they show here. */
                if (streq(listed, file) ||
                    (major(st->st_dev) == 0 && startswith(listed, "00:") && endswith(listed, strrchr(file, ':')))) {
                        parse_number(text_word(p->arena, *line, 4), ret_pid);
                        return true;
                }
        }
        return false;
}

static bool is_locked(const Probe *p, const char *path, uint64_t *ret_pid) {
        const Root quiet = root_unrecorded(p->root, p->arena);
        struct flock lock = { .l_type = F_WRLCK };
        struct stat st;

        if (!probe_check(p, root_stat(&quiet, path, &st), path, NEED_IF_PERMITTED))
                return false;

        _cleanup_(closep) int fd = streq(path, AKMODS_LOCK) ? -1 : root_open(&quiet, path);
        if (fd < 0 || fcntl(fd, F_GETLK, &lock) < 0)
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

static Transaction find_transaction(const Probe *p) {
        const Root quiet = root_unrecorded(p->root, p->arena);
        Processes builders = {};
        const char *line;
        uint64_t pid = 0;

        FOREACH_ELEMENT(lock, locks)
                if (!(holding_locks && lock->ours_to_take) && is_locked(p, lock->path, &pid))
                        return (Transaction){ arena_printf(p->arena, "%s (PID %" PRIu64 ") holds %s",
                                                           or_else(name_of_pid(p, pid), "a process"), pid, lock->path),
                                              pid };

        /* A file that a crash left behind may name anybody's process by now. */
        if (root_read_line(&quiet, DNF_PID_FILE, &line) >= 0 && parse_number(line, &pid) >= 0 &&
            matches(name_of_pid(p, pid), "*dnf* yum* *python* packagekitd"))
                return (Transaction){ arena_printf(p->arena, "%s (PID %" PRIu64 ") holds " DNF_PID_FILE,
                                                   name_of_pid(p, pid), pid),
                                      pid };

        probe_check(p, processes_named(p->root, BUILDERS, &builders), "/proc", NEED_ESSENTIAL);
        FOREACH(builder, builders)
                if (!strings_contain(builder->arguments, "status"))
                        return (Transaction){ arena_printf(p->arena, "%s (PID %" PRIu64 ") is running", builder->comm,
                                                           builder->pid),
                                              builder->pid };
        return (Transaction){};
}

void probe_transaction(const Probe *p) {
        if (!p->facts->transaction.sign)
                p->facts->transaction = find_transaction(p);
}

int transaction_lock(Error *error) {
        FOREACH_ELEMENT(lock, locks) {
                if (!lock->ours_to_take)
                        continue;

                /* Left open on purpose: the lock lasts as long as the descriptor. */
                int fd = open(lock->path, O_RDWR | O_CLOEXEC);
                if (fd < 0 && (errno == ENOENT || errno == EROFS))
                        continue;
                if (fd < 0)
                        return fail(error, negative_errno(), "cannot open %s: %m", lock->path);
                if (fcntl(fd, F_SETLK, &(struct flock){ .l_type = F_WRLCK }) < 0)
                        return fail(error, -EBUSY, "a package manager holds %s", lock->path);
        }

        holding_locks = true;
        return 0;
}
