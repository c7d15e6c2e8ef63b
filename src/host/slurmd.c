#include "host/slurmd.h"
#include "core/facts/usage.h"
#include "host/processes.h"

/* slurmd's short options that take no value. */
#define SLURMD_FLAGS "bcCDGhMsvVZ"

/* "-N gpu7", "-Ngpu7" or "-DN gpu7". */
static const char *option_value(const Process *process, char option) {
        bool is_value = false;

        FOREACH(word, process->arguments) {
                if (is_value)
                        return *word;

                const char *letters = startswith(*word, "-");
                if (!letters)
                        continue;

                letters += strspn(letters, SLURMD_FLAGS);
                is_value = letters[0] == option;
                if (is_value && !isempty(letters + 1))
                        return letters + 1;
        }
        return NULL;
}

static const char *configuration_of(const Root *root, const Process *process) {
        const char *path = option_value(process, 'f');
        Bytes variables = {};

        root_read(root, process_path(root->arena, process->pid, "environ"), MEBIBYTE, &variables);
        for (size_t i = 0; !path && i < variables.size; i += strlen(variables.data + i) + 1)
                path = startswith(variables.data + i, "SLURM_CONF=");

        return startswith(path, "/") ? path : NULL;
}

static const char *programs_of(const Root *root, const Process *process) {
        const char *program;

        if (root_readlink(root, process_path(root->arena, process->pid, "exe"), &program) < 0)
                return NULL;

        const char *end = strstr(program, "/sbin/slurm");
        return end ? arena_printf(root->arena, "%.*s/bin", (int) (end - program), program) : NULL;
}

/* The link outlasts the removal of slurmd's package. */
static bool is_enabled(const Root *root) {
        Strings links = root_glob(root, "/etc/systemd/system/*.wants/" SLURM_UNIT);

        FOREACH(link, links)
                if (root_exists(root, *link))
                        return true;
        return false;
}

Slurmd slurmd_find(const Root *root) {
        const Root quiet = root_unrecorded(root, root->arena);
        Processes processes = {};

        /* Jobs go on while slurmd is down, each under a slurmstepd. */
        processes_named(root, "slurmd slurmstepd", &processes);

        Slurmd slurmd = { .present = processes.n > 0 || is_enabled(&quiet) };
        const Process *source = processes.items;

        FOREACH(process, processes) {
                if (!streq(process->comm, "slurmd"))
                        continue;

                const char *name = option_value(process, 'N');
                if (name)
                        strings_add(root->arena, &slurmd.node_names, name);

                if (!slurmd.runs)
                        source = process;
                slurmd.runs = true;
        }

        if (source) {
                slurmd.configuration = configuration_of(&quiet, source);
                slurmd.programs = programs_of(&quiet, source);
        }
        return slurmd;
}
