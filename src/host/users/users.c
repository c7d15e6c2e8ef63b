#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/kcmp.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include "base/error.h"
#include "host/processes.h"
#include "host/users/cgroup.h"
#include "host/users/device-set.h"
#include "host/users/users.h"

#define DELETED " (deleted)"
#define THREADS_MAX 8
#define PROCESSES_PER_THREAD 128

DEFINE_CLEANUP(DIR *, closedir)
DEFINE_CLEANUP(FILE *, fclose)

typedef struct Scan {
        const Root *root;
        const char *incoming;
        DeviceSet devices;
        bool drm_open;
        Strings namespaces; /* whose mounts have been looked at */

        Strings pids;
        struct Holding {
                int r;
                Use use;
                char *path;
                uint64_t thread;
        } * holdings; /* for each of them, what it has open or mapped */
        size_t next;  /* the first that no thread has taken */
} Scan;

/* One process as one of its threads shows it, in an arena that lasts only as long as the look at it. */
typedef struct Subject {
        Root root;
        uint64_t pid, thread;
        const char *folder;
        bool has_memory; /* a thread that has exited has none */
        User user;
} Subject;

static bool is_driver_device(Scan *scan, dev_t device) {
        DeviceKind kind = device_set_lookup(&scan->devices, device);

        if (kind == DEVICE_DRM)
                __atomic_store_n(&scan->drm_open, true, __ATOMIC_RELAXED);
        return kind != DEVICE_OTHER;
}

static bool is_outgoing_library(const Scan *scan, const char *path) {
        const char *version = library_name_version(path_basename(path));

        /* A CUDA image's compat/ libcuda is its own, and is made to work with other versions. */
        return version && !streq(version, scan->incoming) && !matches(path, "*/compat/*");
}

static const char *subject_path(const Subject *s, const char *name) {
        return arena_printf(s->root.arena, "%s/%s", s->folder, name);
}

static int found(Subject *s, Use use, const char *path) {
        s->user.use = use;
        s->user.path =
                arena_strndup(s->root.arena, path, strlen(path) - (endswith(path, DELETED) ? strlen(DELETED) : 0));
        return 1;
}

/* By number and not by path, since containers make their own nodes. */
static bool leads_to_driver(Scan *scan, const Subject *s, int folder, const char *prefix, const char *name) {
        struct statx stx;
        dev_t device;

        if (!root_is_live(&s->root))
                return root_device(&s->root, arena_printf(s->root.arena, "%s/%s", prefix, name), &device) >= 0 &&
                       is_driver_device(scan, device);

        /* From the cache alone: a plain stat() would wait for a dead NFS server. */
        return statx(folder, name, AT_STATX_DONT_SYNC, STATX_TYPE, &stx) == 0 && S_ISCHR(stx.stx_mode) &&
               is_driver_device(scan, makedev(stx.stx_rdev_major, stx.stx_rdev_minor));
}

static int scan_descriptors(Scan *scan, Subject *s) {
        const char *folder;

        int r = root_resolve(&s->root, subject_path(s, "fd"), &folder);
        if (r < 0)
                return r;

        _cleanup_(closedirp) DIR *dir = opendir(root_outer_path(&s->root, folder));
        if (!dir)
                return negative_errno();

        /* On past the first, which names the use: a DRM node may be among the others. */
        for (const struct dirent *entry; (entry = readdir(dir));) {
                if (entry->d_name[0] == '.' || !leads_to_driver(scan, s, dirfd(dir), folder, entry->d_name) || r > 0)
                        continue;

                char target[PATH_MAX] = "";
                r = found(s, USE_DEVICE,
                          readlinkat(dirfd(dir), entry->d_name, target, sizeof target - 1) > 0 ? target :
                                                                                                 "a GPU device");
        }
        return r;
}

/* Calls the function with each line, until it returns other than 0. These files can have millions. */
static int scan_lines(Scan *scan, Subject *s, const char *name,
                      int (*function)(Scan *scan, Subject *s, const char *line)) {
        _cleanup_(freep) char *line = NULL;
        size_t size = 0;
        int r = 0;

        int fd = root_open(&s->root, subject_path(s, name));
        if (fd < 0)
                return fd;

        _cleanup_(fclosep) FILE *file = must(fdopen(fd, "r"));
        while (r == 0 && getline(&line, &size, file) > 0) {
                line[strcspn(line, "\n")] = '\0';
                r = function(scan, s, line);
        }
        return r == 0 && ferror(file) ? negative_errno() : r;
}

static bool maps_driver_device(Scan *scan, const Subject *s, const char *line, const char *path) {
        const char *permissions = strchr(line, ' ');
        char *end;

        if (matches(path, "/dev/nvidia*"))
                return true;
        if (!permissions || strnlen(permissions, 5) < 5 || permissions[4] != 's')
                return false;

        /* map_files names a range without the leading zeroes that it has here. A thread's is not under task/. */
        unsigned long long from = strtoull(line, &end, 16), to = strtoull(end + 1, NULL, 16);
        const char *link = arena_printf(s->root.arena, "/proc/%" PRIu64 "/map_files/%llx-%llx", s->thread, from, to);
        return leads_to_driver(scan, s, AT_FDCWD, "", link);
}

static int scan_mapping(Scan *scan, Subject *s, const char *line) {
        const char *path = strchr(line, '/');

        s->has_memory = true;
        if (!path)
                return 0;
        if (maps_driver_device(scan, s, line, path))
                return found(s, USE_MAPPED_DEVICE, path);

        /* Noted, but the search goes on: a mapped device says more. */
        if (!s->user.path && (strstr(path, "nv") || strstr(path, "libcuda"))) {
                found(s, USE_MAPPED_LIBRARY, path);
                if (!is_outgoing_library(scan, s->user.path))
                        s->user.path = NULL;
        }
        return 0;
}

static int scan_mount(Scan *scan, Subject *s, const char *line) {
        if (!strstr(line, ".so."))
                return 0;

        /* The source tells the version where the mount point is just libcuda.so.1. */
        const char *source = text_word(s->root.arena, line, 3), *point = text_word(s->root.arena, line, 4);
        if (endswith(source, "//deleted"))
                source = arena_strndup(s->root.arena, source, strlen(source) - strlen("//deleted"));

        if (is_outgoing_library(scan, source))
                return found(s, USE_MOUNTED_LIBRARY, source);
        return is_outgoing_library(scan, point) ? found(s, USE_MOUNTED_LIBRARY, point) : 0;
}

/* True for the first process of each mount namespace, which then stands for its container. */
static bool is_new_namespace(Scan *scan, const Subject *s) {
        const char *name;

        if (root_readlink(&s->root, subject_path(s, "ns/mnt"), &name) < 0)
                return true;
        if (strings_contain(scan->namespaces, name))
                return false;

        APPEND(scan->root->arena, scan->namespaces, arena_strdup(scan->root->arena, name));
        return true;
}

static bool is_gone(int r) {
        /* EINVAL: the mounts of a process that is exiting. */
        return errno_is_absent(r) || r == -ESRCH || r == -EINVAL;
}

static void add_user(const Scan *scan, const Subject *s, Usage *usage) {
        const Root lasting = root_unrecorded(scan->root, scan->root->arena);
        User user = {
                .pid = s->pid, .use = s->user.use, .path = arena_strdup(lasting.arena, s->user.path), .comm = "?"
        };
        const char *comm_path = arena_printf(s->root.arena, "/proc/%" PRIu64 "/comm", s->pid);
        Bytes text;

        user.started = process_start_time(&lasting, user.pid);
        if (root_read(&lasting, comm_path, MEBIBYTE, &text) >= 0)
                user.comm = arena_strndup(lasting.arena, text.data, text.size - endswith(text.data, "\n"));
        if (root_read(&lasting, subject_path(s, "cgroup"), MEBIBYTE, &text) >= 0)
                cgroup_trace(lasting.arena, text.data, &user);
        APPEND(lasting.arena, usage->users, user);
}

static Subject subject_of(const Scan *scan, Arena *arena, size_t i) {
        Subject s = { .root = root_unrecorded(scan->root, arena),
                      .folder = arena_printf(arena, "/proc/%s", scan->pids.items[i]) };

        parse_number(scan->pids.items[i], &s.pid);
        s.thread = s.pid;
        return s;
}

static Subject thread_of(Subject process, uint64_t thread) {
        Subject s = { .root = process.root, .pid = process.pid, .thread = thread, .folder = process.folder };

        if (thread != s.pid)
                s.folder = arena_printf(s.root.arena, "/proc/%" PRIu64 "/task/%" PRIu64, s.pid, thread);
        return s;
}

static int scan_thread(Scan *scan, Subject *s) {
        int r = scan_descriptors(scan, s);
        if (r != 0 && !is_gone(r))
                return r;

        return scan_lines(scan, s, "maps", scan_mapping);
}

static bool share_descriptors(const Root *root, uint64_t a, uint64_t b) {
        return root_is_live(root) && syscall(SYS_kcmp, (pid_t) a, (pid_t) b, KCMP_FILES, 0UL, 0UL) == 0;
}

/* /proc/PID shows the main thread alone. That may have exited, and another thread may have descriptors of its own. The
 * subject becomes the thread that shows the most. */
static int scan_process(Scan *scan, Subject *s) {
        uint64_t scanned = s->pid;
        Strings threads = {};

        int r = scan_thread(scan, s);
        if (r != 0 && !is_gone(r))
                return r;

        r = root_list(&s->root, subject_path(s, "task"), "[1-9]*", &threads);
        if (r < 0)
                return r;

        FOREACH(name, threads) {
                uint64_t id;

                if (parse_number(*name, &id) < 0 || id == s->pid || share_descriptors(&s->root, scanned, id))
                        continue;

                Subject thread = thread_of(*s, id);
                r = scan_thread(scan, &thread);
                if (r > 0 || (thread.has_memory && !s->has_memory))
                        *s = thread;
                if (r != 0 && !is_gone(r))
                        return r;
                scanned = id;
        }
        return 0;
}

static void *scan_holdings(void *userdata) {
        Scan *scan = userdata;

        for (size_t i; (i = __atomic_fetch_add(&scan->next, 1, __ATOMIC_RELAXED)) < scan->pids.n;) {
                _cleanup_(arena_freep) Arena *arena = arena_new();
                Subject s = subject_of(scan, arena, i);

                int r = scan_process(scan, &s);
                char *path = s.user.path ? must(strdup(s.user.path)) : NULL;
                scan->holdings[i] = (struct Holding){ r, s.user.use, path, s.thread };
        }
        return NULL;
}

/* Nearly all of the time is the kernel's, in one stat() for each descriptor, and the guard waits for it. */
static void scan_side_by_side(Scan *scan) {
        pthread_t threads[THREADS_MAX - 1];
        cpu_set_t processors;
        size_t n = 0, wanted = sched_getaffinity(0, sizeof processors, &processors) < 0 ?
                                       THREADS_MAX :
                                       (size_t) CPU_COUNT(&processors);

        wanted = MIN(MIN(wanted, THREADS_MAX), 1 + scan->pids.n / PROCESSES_PER_THREAD);
        while (n + 1 < wanted && pthread_create(threads + n, NULL, scan_holdings, scan) == 0)
                n++;

        scan_holdings(scan);
        while (n > 0)
                pthread_join(threads[--n], NULL);
}

/* In the order of the PIDs, so that the same process stands for a container each time. */
static void settle_process(Scan *scan, size_t i, Usage *usage) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        _cleanup_(freep) char *path = scan->holdings[i].path;
        const char *pid = scan->pids.items[i];
        Subject s = thread_of(subject_of(scan, arena, i), scan->holdings[i].thread);
        int r = scan->holdings[i].r;

        s.user = (User){ .use = scan->holdings[i].use, .path = path };
        /* What the host itself has mounted belongs to no container. */
        if ((r == 0 || is_gone(r)) && !path && is_new_namespace(scan, &s) && !streq(pid, "1"))
                r = scan_lines(scan, &s, "mountinfo", scan_mount);

        if (s.user.path)
                add_user(scan, &s, usage);
        else if (r < 0 && !is_gone(r))
                APPEND(scan->root->arena, usage->unreadable,
                       arena_printf(scan->root->arena, "/proc/%s (%s)", pid, describe_errno(r)));
}

static int compare_pids(const void *a, const void *b) {
        return strverscmp(*(const char *const *) a, *(const char *const *) b);
}

void users_scan(const Root *root, const DriverFacts *driver, Usage *usage) {
        Scan scan = { .root = root, .incoming = driver->loaded ? driver_incoming_version(driver) : NULL };
        Strings pids = {};

        int r = device_set_read(root, driver, &scan.devices);
        if (r < 0)
                APPEND(root->arena, usage->unreadable,
                       arena_printf(root->arena, "/proc/devices (%s)", describe_errno(r)));

        r = root_list(root, "/proc", "[1-9]*", &pids);
        if (r < 0)
                APPEND(root->arena, usage->unreadable, arena_printf(root->arena, "/proc (%s)", describe_errno(r)));

        if (pids.n > 1)
                qsort(pids.items, pids.n, sizeof(*pids.items), compare_pids);
        scan.pids = pids;
        scan.holdings = arena_alloc(root->arena, pids.n * sizeof(*scan.holdings));
        scan_side_by_side(&scan);
        for (size_t i = 0; i < pids.n; i++)
                settle_process(&scan, i, usage);
        usage->drm_open = scan.drm_open;
}
