#include "host/processes.h"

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
