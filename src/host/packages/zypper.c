#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/log.h"
#include "host/packages/zypper.h"
#include "host/upgrade/manager.h"

#define PID_TEXT_MAX 32

bool zypper_manages(const Root *root) {
        if (!root_exists(root, "/usr/bin/zypper"))
                return false;

        /* Either can be installed beside the other, as a tool to build images with. */
        if (root_exists(root, "/usr/bin/dnf"))
                return root_glob(root, "/etc/zypp/repos.d/*.repo").n > 0;
        return true;
}

/* A program that was killed leaves its PID in the file, and that may be anybody's by now. Names do not help: YaST,
 * PackageKit and Salt take the lock too. */
static bool may_run_libzypp(const Root *root, uint64_t pid) {
        Strings lines = {};

        int r = root_grep(root, arena_printf(root->arena, "/proc/%" PRIu64 "/maps", pid), "*/libzypp*", &lines);
        if (errno_is_absent(r) || r == -ESRCH)
                return false;
        return r < 0 || lines.n > 0;
}

uint64_t zypp_lock_holder(const Root *root) {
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

static int list(Arena *arena, Packages *ret, Error *error) {
        if (zypper_manages(&(Root){ .arena = arena }))
                return rpm_list(arena, ret, error);

        *ret = (Packages){};
        return 0;
}

/* It has no gate. SUSE's automatic updates run plain zypper, and only a lock would keep the driver out of them. */
const PackageManager zypper_manager = {
        .name = "zypper",
        .list = list,
};
