#include <inttypes.h>
#include <pthread.h>
#include <sched.h>

#include "base/error.h"
#include "host/processes.h"
#include "host/users/cgroup.h"
#include "host/users/subject.h"
#include "host/users/users.h"

#define THREADS_MAX 8
#define PROCESSES_PER_THREAD 128

/* What one process has open or mapped. */
typedef struct Holding {
        int result; /* of subject_scan_threads() */
        Use use;
        char *path; /* on the heap, since our threads cannot share an arena; NULL if it holds nothing */
        uint64_t thread;
} Holding;

/* The first pass finds the holdings, in parallel. The second reads mounts and lists the users, in one thread. */
typedef struct Scan {
        const Root *root;
        Search search;

        Strings pids;
        Holding *holdings;  /* one for each PID */
        size_t next;        /* the first PID that no thread has taken; atomic */
        Strings namespaces; /* whose mounts have been scanned */
} Scan;

static Holding find_holding(Scan *scan, const char *pid) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        Subject s = subject_of_process(scan->root, arena, pid);

        int r = subject_scan_threads(&scan->search, &s);

        Holding holding = { .result = r, .use = s.use, .thread = s.thread };
        if (s.path)
                holding.path = must(strdup(s.path));
        return holding;
}

static void *find_holdings(void *userdata) {
        Scan *scan = userdata;

        for (;;) {
                size_t i = __atomic_fetch_add(&scan->next, 1, __ATOMIC_RELAXED);
                if (i >= scan->pids.n)
                        return NULL;

                scan->holdings[i] = find_holding(scan, scan->pids.items[i]);
        }
}

static size_t threads_wanted(size_t n_processes) {
        size_t wanted = MIN(1 + n_processes / PROCESSES_PER_THREAD, THREADS_MAX);
        cpu_set_t processors;

        if (sched_getaffinity(0, sizeof processors, &processors) < 0)
                return wanted;

        size_t n_processors = (size_t) CPU_COUNT(&processors);
        return MIN(wanted, n_processors);
}

/* Nearly all of the time is the kernel's, in one stat() for each descriptor, and the guard waits for it. */
static void find_holdings_in_parallel(Scan *scan) {
        size_t wanted = threads_wanted(scan->pids.n);
        pthread_t helpers[THREADS_MAX - 1];
        size_t n_helpers = 0;

        assert(wanted <= THREADS_MAX);

        /* This thread works too, so the scan completes even if no other can be started. */
        while (n_helpers + 1 < wanted) {
                if (pthread_create(&helpers[n_helpers], NULL, find_holdings, scan) != 0)
                        break;
                n_helpers++;
        }

        find_holdings(scan);
        for (size_t i = 0; i < n_helpers; i++)
                pthread_join(helpers[i], NULL);
}

/* Only the first process of each mount namespace is scanned, and then stands for its container. */
static int scan_mounts_once(Scan *scan, Subject *s, const char *pid) {
        Arena *arena = scan->root->arena;
        const char *namespace;

        int r = root_readlink(&s->root, subject_path(s, "ns/mnt"), &namespace);
        if (r >= 0) {
                if (strings_contain(scan->namespaces, namespace))
                        return 0;
                APPEND(arena, scan->namespaces, arena_strdup(arena, namespace));
        }

        /* What the host itself has mounted belongs to no container. */
        if (streq(pid, "1"))
                return 0;

        return subject_scan_mounts(&scan->search, s);
}

static const char *read_comm(const Root *root, uint64_t pid) {
        Bytes text;

        if (root_read(root, arena_printf(root->arena, "/proc/%" PRIu64 "/comm", pid), MEBIBYTE, &text) < 0)
                return "?";

        size_t length = text.size;
        if (endswith(text.data, "\n"))
                length--;
        return arena_strndup(root->arena, text.data, length);
}

static void add_user(const Scan *scan, const Subject *s, Usage *usage) {
        Arena *arena = scan->root->arena;
        const Root root = root_unrecorded(scan->root, arena);
        User user = { .pid = s->pid, .use = s->use, .path = arena_strdup(arena, s->path) };
        Bytes cgroups;

        user.started = process_start_time(&root, s->pid);
        user.comm = read_comm(&root, s->pid);
        if (root_read(&root, subject_path(s, "cgroup"), MEBIBYTE, &cgroups) >= 0)
                cgroup_trace(arena, cgroups.data, &user);
        APPEND(arena, usage->users, user);
}

static void add_unreadable(Arena *arena, const char *path, int r, Usage *usage) {
        APPEND(arena, usage->unreadable, arena_printf(arena, "%s (%s)", path, describe_errno(r)));
}

static void finish_process(Scan *scan, const char *pid, const Holding *holding, Usage *usage) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        const Subject process = subject_of_process(scan->root, arena, pid);
        Subject s = subject_of_thread(&process, holding->thread);
        int r = holding->result;

        s.use = holding->use;
        s.path = holding->path;
        if (!s.path && !scan_failed(r))
                r = scan_mounts_once(scan, &s, pid);

        if (s.path)
                add_user(scan, &s, usage);
        else if (scan_failed(r))
                add_unreadable(scan->root->arena, process.folder, r, usage);
}

static int compare_pids(const void *a, const void *b) {
        return strverscmp(*(const char *const *) a, *(const char *const *) b);
}

void users_scan(const Root *root, const DriverFacts *driver, Usage *usage) {
        Scan scan = { .root = root };

        if (driver->loaded)
                scan.search.incoming = driver_incoming_version(driver);

        int r = device_set_read(root, driver, &scan.search.devices);
        if (r < 0)
                add_unreadable(root->arena, "/proc/devices", r, usage);

        r = root_list(root, "/proc", "[1-9]*", &scan.pids);
        if (r < 0)
                add_unreadable(root->arena, "/proc", r, usage);

        /* In numerical order, so that the same process stands for a container each time. */
        if (scan.pids.n > 1)
                qsort(scan.pids.items, scan.pids.n, sizeof(*scan.pids.items), compare_pids);

        scan.holdings = arena_alloc(root->arena, scan.pids.n * sizeof(*scan.holdings));
        find_holdings_in_parallel(&scan);

        for (size_t i = 0; i < scan.pids.n; i++) {
                finish_process(&scan, scan.pids.items[i], &scan.holdings[i], usage);
                free(scan.holdings[i].path);
        }
        usage->drm_open = scan.search.drm_open;
}
