#include <inttypes.h>
#include <signal.h>

#include "base/clock.h"
#include "host/processes.h"

#define TERMINATE_PATIENCE (30 * USEC_PER_SEC)
#define TERMINATE_PAUSE (100 * USEC_PER_MSEC)
/* In /proc/PID/stat, counted from the one after the name. */
#define START_TIME_FIELD 19

static bool is_hosts_own(const Root *root, const char *pid) {
        Strings lines = {};

        root_grep(root, arena_printf(root->arena, "/proc/%s/status", pid), "Uid:* NSpid:* State:*", &lines);
        FOREACH(line, lines) {
                const char *first = text_word(root->arena, *line, 1), *second = text_word(root->arena, *line, 2);

                if (startswith(*line, "Uid:")   ? !streq(first, "0") :
                    startswith(*line, "State:") ? streq(first, "Z") :
                                                  !isempty(second))
                        return false;
        }
        return true;
}

int processes_named(const Root *root, const char *globs, Processes *ret) {
        const Root *quiet = &(Root){ .arena = root->arena, .folder = root->folder };
        Processes processes = {};
        Strings pids;

        int r = root_list(quiet, "/proc", "[1-9]*", &pids);
        if (r < 0)
                return r;

        FOREACH(pid, pids) {
                _cleanup_(arena_freep) Arena *scratch = arena_new();
                const Root passing = root_unrecorded(root, scratch);
                Process process = {};
                Bytes line = {};

                if (root_read_line(&passing, arena_printf(scratch, "/proc/%s/comm", *pid), &process.comm) < 0 ||
                    !matches(process.comm, globs) || !is_hosts_own(&passing, *pid) ||
                    parse_number(*pid, &process.pid) < 0)
                        continue;

                process.comm = arena_strdup(root->arena, process.comm);
                root_read(quiet, arena_printf(scratch, "/proc/%s/cmdline", *pid), MEBIBYTE, &line);
                for (size_t i = 0; i < line.size; i += strlen(line.data + i) + 1)
                        APPEND(root->arena, process.arguments, line.data + i);
                APPEND(root->arena, processes, process);
        }

        *ret = processes;
        return 0;
}

uint64_t process_start_time(const Root *root, uint64_t pid) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        const Root quiet = root_unrecorded(root, arena);
        uint64_t started = 0;
        Bytes text;

        /* The name may have anything in it, but it is the last thing in parentheses. */
        if (root_read(&quiet, arena_printf(arena, "/proc/%" PRIu64 "/stat", pid), MEBIBYTE, &text) >= 0 &&
            strrchr(text.data, ')'))
                parse_number(text_word(arena, strrchr(text.data, ')') + 1, START_TIME_FIELD), &started);
        return started;
}

int process_terminate(const char *handle, Error *error) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        const Root *root = &(Root){ .arena = arena };
        Strings parts = text_split(arena, handle, "@");
        usec_t deadline = clock_now(CLOCK_MONOTONIC) + TERMINATE_PATIENCE;
        uint64_t pid, started;

        if (parts.n != 2 || parse_number(parts.items[0], &pid) < 0 || parse_number(parts.items[1], &started) < 0 ||
            pid <= 1 || started == 0)
                return fail(error, -EINVAL, "%s names no process that may be ended", handle);

        for (int signal_number = SIGTERM; process_start_time(root, pid) == started; usleep(TERMINATE_PAUSE)) {
                if (kill((pid_t) pid, signal_number) < 0 && errno != ESRCH)
                        return fail(error, negative_errno(), "cannot signal PID %" PRIu64 ": %m", pid);
                /* Whether it has let go of the driver is for the next look to say. */
                if (signal_number == SIGKILL)
                        break;
                signal_number = clock_now(CLOCK_MONOTONIC) < deadline ? 0 : SIGKILL;
        }
        return 0;
}
