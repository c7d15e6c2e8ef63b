#pragma once

/* The scan of one process: whether it has the driver open, mapped or mounted. */

#include "host/users/device-set.h"

/* What a scan searches for. Several threads share one, and write only drm_open, atomically. */
typedef struct Search {
        const char *incoming; /* the version whose libraries do not count, or NULL */
        DeviceSet devices;
        bool drm_open;
} Search;

/* One process as one of its threads shows it. Its root has an arena that lasts only for this process's scan. */
typedef struct Subject {
        Root root;
        uint64_t pid, thread;
        const char *folder; /* /proc/PID, or /proc/PID/task/THREAD */
        bool has_memory;    /* a thread that has exited has none */

        Use use;
        const char *path; /* what it uses; NULL if nothing has been found */
} Subject;

Subject subject_of_process(const Root *root, Arena *arena, const char *pid);
Subject subject_of_thread(const Subject *process, uint64_t thread);
const char *subject_path(const Subject *s, const char *name);

/* These set s->use and s->path if they find a use. They may do so and still fail. */
int subject_scan_threads(Search *search, Subject *s);
int subject_scan_mounts(Search *search, Subject *s);

/* Whether a scan failed, other than because the process went away. */
static inline bool scan_failed(int r) {
        if (r >= 0)
                return false;

        /* EINVAL: the mounts of a process that is exiting. */
        return !errno_is_absent(r) && r != -ESRCH && r != -EINVAL;
}
