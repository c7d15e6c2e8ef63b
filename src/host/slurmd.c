#include <inttypes.h>

#include "host/processes.h"
#include "host/slurmd.h"

/* "-N gpu7" or "-Ngpu7". */
static const char *option_value(const Process *process, const char *option) {
        const char *previous = NULL;

        FOREACH(word, process->arguments) {
                if (streq(previous, option))
                        return *word;
                if (!isempty(startswith(*word, option)))
                        return startswith(*word, option);
                previous = *word;
        }
        return NULL;
}

static const char *path_in_proc(const Root *root, const Process *process, const char *name) {
        return arena_printf(root->arena, "/proc/%" PRIu64 "/%s", process->pid, name);
}

static const char *configuration_of(const Root *root, const Process *process) {
        const char *path = option_value(process, "-f");
        Bytes variables = {};

        root_read(root, path_in_proc(root, process, "environ"), MEBIBYTE, &variables);
        for (size_t i = 0; !path && i < variables.size; i += strlen(variables.data + i) + 1)
                path = startswith(variables.data + i, "SLURM_CONF=");

        return startswith(path, "/") ? path : NULL;
}

static const char *programs_of(const Root *root, const Process *process) {
        const char *program;

        if (root_readlink(root, path_in_proc(root, process, "exe"), &program) < 0)
                return NULL;

        const char *end = strstr(program, "/sbin/slurmd");
        return end ? arena_printf(root->arena, "%.*s/bin", (int) (end - program), program) : NULL;
}

Slurmd slurmd_find(const Root *root) {
        const Root quiet = root_unrecorded(root, root->arena);
        Processes processes = {};

        processes_named(root, "slurmd", &processes);
        if (processes.n == 0)
                return (Slurmd){};

        return (Slurmd){
                .runs = true,
                .node_name = option_value(processes.items, "-N"),
                .configuration = configuration_of(&quiet, processes.items),
                .programs = programs_of(&quiet, processes.items),
        };
}
