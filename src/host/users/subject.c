#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/kcmp.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include "host/users/subject.h"

/* The scan_*() functions return this, 0 to go on searching, or a negative errno. */
#define SCAN_FOUND 1

/* In a line of /proc/PID/maps, "rwxs" follows the first space. */
#define MAPS_SHARED_FLAG 4
/* Fields of /proc/PID/mountinfo. */
#define MOUNTINFO_SOURCE 3
#define MOUNTINFO_MOUNT_POINT 4

DEFINE_CLEANUP(DIR *, closedir)
DEFINE_CLEANUP(FILE *, fclose)

Subject subject_of_process(const Root *root, Arena *arena, const char *pid) {
        Subject s = {
                .root = root_unrecorded(root, arena),
                .folder = arena_printf(arena, "/proc/%s", pid),
        };

        parse_number(pid, &s.pid);
        s.thread = s.pid;
        return s;
}

Subject subject_of_thread(const Subject *process, uint64_t thread) {
        Subject s = { .root = process->root, .pid = process->pid, .thread = thread, .folder = process->folder };

        if (thread != s.pid)
                s.folder = arena_printf(s.root.arena, "/proc/%" PRIu64 "/task/%" PRIu64, s.pid, thread);
        return s;
}

const char *subject_path(const Subject *s, const char *name) {
        return arena_printf(s->root.arena, "%s/%s", s->folder, name);
}

static const char *copy_without_suffix(Arena *arena, const char *text, const char *suffix) {
        size_t length = strlen(text);

        if (endswith(text, suffix))
                length -= strlen(suffix);
        return arena_strndup(arena, text, length);
}

static void subject_set_use(Subject *s, Use use, const char *path) {
        s->use = use;
        s->path = copy_without_suffix(s->root.arena, path, " (deleted)");
}

static bool is_outgoing_library(const Search *search, const char *path) {
        const char *version = library_name_version(path_basename(path));
        if (!version)
                return false;
        if (streq(version, search->incoming))
                return false;

        /* A CUDA image's compat/ libcuda is its own, and is made to work with other versions. */
        return !matches(path, "*/compat/*");
}

/* The character device that a link in /proc leads to. The folder is given both as a descriptor and as a path. */
static bool read_linked_device(const Subject *s, int folder_fd, const char *folder, const char *name, dev_t *ret) {
        struct statx stx;

        if (!root_is_live(&s->root))
                return root_device(&s->root, arena_printf(s->root.arena, "%s/%s", folder, name), ret) >= 0;

        /* From the cache alone: a plain stat() would wait for a dead NFS server. */
        if (statx(folder_fd, name, AT_STATX_DONT_SYNC, STATX_TYPE, &stx) < 0)
                return false;
        if (!S_ISCHR(stx.stx_mode))
                return false;

        *ret = makedev(stx.stx_rdev_major, stx.stx_rdev_minor);
        return true;
}

/* Returns whether the link leads to a device of the driver, and notes a DRM node in the search. It goes by number and
 * not by path, since containers make their own nodes. */
static bool check_link(Search *search, const Subject *s, int folder_fd, const char *folder, const char *name) {
        dev_t device;

        if (!read_linked_device(s, folder_fd, folder, name, &device))
                return false;

        DeviceKind kind = device_set_lookup(&search->devices, device);
        if (kind == DEVICE_DRM)
                __atomic_store_n(&search->drm_open, true, __ATOMIC_RELAXED);
        return kind != DEVICE_OTHER;
}

static void subject_set_open_device(Subject *s, int folder_fd, const char *name) {
        char target[PATH_MAX] = "";

        ssize_t n = readlinkat(folder_fd, name, target, sizeof target - 1);
        subject_set_use(s, USE_DEVICE, n > 0 ? target : "a GPU device");
}

static int scan_descriptors(Search *search, Subject *s) {
        const struct dirent *entry;
        const char *folder;
        bool found = false;

        int r = root_resolve(&s->root, subject_path(s, "fd"), &folder);
        if (r < 0)
                return r;

        _cleanup_(closedirp) DIR *dir = opendir(root_outer_path(&s->root, folder));
        if (!dir)
                return negative_errno();

        /* The first device names the use. The rest are checked too, since a DRM node may be among them. */
        while ((entry = readdir(dir))) {
                if (entry->d_name[0] == '.')
                        continue;
                if (!check_link(search, s, dirfd(dir), folder, entry->d_name))
                        continue;

                if (!found)
                        subject_set_open_device(s, dirfd(dir), entry->d_name);
                found = true;
        }
        return found ? SCAN_FOUND : 0;
}

/* Calls the function with each line, until it returns other than 0. These files can have millions of lines. */
static int scan_lines(Search *search, Subject *s, const char *name,
                      int (*scan_line)(Search *search, Subject *s, const char *line)) {
        _cleanup_(freep) char *line = NULL;
        size_t size = 0;

        int fd = root_open(&s->root, subject_path(s, name));
        if (fd < 0)
                return fd;

        _cleanup_(fclosep) FILE *file = must(fdopen(fd, "r"));
        while (getline(&line, &size, file) > 0) {
                line[strcspn(line, "\n")] = '\0';

                int r = scan_line(search, s, line);
                if (r != 0)
                        return r;
        }

        if (ferror(file))
                return negative_errno();
        return 0;
}

static bool is_shared_mapping(const char *line) {
        const char *permissions = strchr(line, ' ');
        if (!permissions)
                return false;
        if (strnlen(permissions, MAPS_SHARED_FLAG + 1) <= MAPS_SHARED_FLAG)
                return false;

        return permissions[MAPS_SHARED_FLAG] == 's';
}

/* Like check_link(), for a line of /proc/PID/maps. */
static bool check_mapped_device(Search *search, const Subject *s, const char *line, const char *path) {
        char *end;

        if (matches(path, "/dev/nvidia*"))
                return true;
        if (!is_shared_mapping(line))
                return false;

        /* map_files names a range without its leading zeroes. A thread's map_files is not under task/. */
        unsigned long long from = strtoull(line, &end, 16);
        unsigned long long to = strtoull(end + 1, NULL, 16);
        const char *link = arena_printf(s->root.arena, "/proc/%" PRIu64 "/map_files/%llx-%llx", s->thread, from, to);
        return check_link(search, s, AT_FDCWD, "", link);
}

/* A cheap filter, since nearly all mappings are of other files. */
static bool may_be_driver_library(const char *path) {
        return strstr(path, "nv") || strstr(path, "libcuda");
}

static int scan_mapping(Search *search, Subject *s, const char *line) {
        s->has_memory = true;

        const char *path = strchr(line, '/');
        if (!path)
                return 0;

        if (check_mapped_device(search, s, line, path)) {
                subject_set_use(s, USE_MAPPED_DEVICE, path);
                return SCAN_FOUND;
        }

        if (s->path || !may_be_driver_library(path))
                return 0;

        /* A library is noted, but the search goes on: a mapped device is the stronger use. */
        const char *library = copy_without_suffix(s->root.arena, path, " (deleted)");
        if (is_outgoing_library(search, library))
                subject_set_use(s, USE_MAPPED_LIBRARY, path);
        return 0;
}

static int scan_thread(Search *search, Subject *s) {
        int r = scan_descriptors(search, s);
        if (r == SCAN_FOUND || scan_failed(r))
                return r;

        return scan_lines(search, s, "maps", scan_mapping);
}

static bool threads_share_descriptors(const Root *root, uint64_t a, uint64_t b) {
        if (!root_is_live(root))
                return false;

        return syscall(SYS_kcmp, (pid_t) a, (pid_t) b, KCMP_FILES, 0UL, 0UL) == 0;
}

/* /proc/PID shows the main thread alone. That may have exited, and another thread may have descriptors of its own. The
 * subject becomes the thread that shows the most. */
int subject_scan_threads(Search *search, Subject *s) {
        uint64_t last_scanned = s->pid;
        Strings threads = {};

        assert(s->thread == s->pid);

        int r = scan_thread(search, s);
        if (r == SCAN_FOUND || scan_failed(r))
                return r;

        r = root_list(&s->root, subject_path(s, "task"), "[1-9]*", &threads);
        if (r < 0)
                return r;

        FOREACH(name, threads) {
                uint64_t id;

                if (parse_number(*name, &id) < 0)
                        continue;
                if (id == s->pid)
                        continue;
                if (threads_share_descriptors(&s->root, last_scanned, id))
                        continue;

                Subject thread = subject_of_thread(s, id);
                r = scan_thread(search, &thread);
                if (r == SCAN_FOUND) {
                        *s = thread;
                        return r;
                }

                if (thread.has_memory && !s->has_memory)
                        *s = thread;
                if (scan_failed(r))
                        return r;
                last_scanned = id;
        }
        return 0;
}

static int scan_mount(Search *search, Subject *s, const char *line) {
        if (!strstr(line, ".so."))
                return 0;

        /* The source comes first: it tells the version where the mount point is just libcuda.so.1. */
        const char *source = text_word(s->root.arena, line, MOUNTINFO_SOURCE);
        source = copy_without_suffix(s->root.arena, source, "//deleted");
        if (is_outgoing_library(search, source)) {
                subject_set_use(s, USE_MOUNTED_LIBRARY, source);
                return SCAN_FOUND;
        }

        const char *mount_point = text_word(s->root.arena, line, MOUNTINFO_MOUNT_POINT);
        if (is_outgoing_library(search, mount_point)) {
                subject_set_use(s, USE_MOUNTED_LIBRARY, mount_point);
                return SCAN_FOUND;
        }
        return 0;
}

int subject_scan_mounts(Search *search, Subject *s) {
        return scan_lines(search, s, "mountinfo", scan_mount);
}
