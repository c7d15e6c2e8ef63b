#include "slurm/client.h"

/* A command tries a controller that does not answer, and then its backup, for MessageTimeout= each. */
#define COMMAND_TIMEOUT USEC_PER_MINUTE

static const char *find_program(const SlurmClient *client, const char *name) {
        const char *path = program_find_in(client->arena, name, or_else(client->search_path, ""));

        return or_else(path, program_find(client->arena, name));
}

bool slurm_is_installed(const SlurmClient *client) {
        return find_program(client, "scontrol");
}

/* None of the caller's variables, such as SQUEUE_USERS, may change the answer. */
static const char *const *environment_for(const SlurmClient *client) {
        Strings variables = strings_of(client->arena, ARGV("PATH=" SYSTEM_PATH, "LC_ALL=C", "SLURM_TIME_FORMAT=%s"));

        if (client->configuration)
                APPEND(client->arena, variables, arena_printf(client->arena, "SLURM_CONF=%s", client->configuration));
        return strings_argv(client->arena, variables);
}

int slurm_run(const SlurmClient *client, const char *const *argv, Strings *ret_lines, Error *error) {
        Arena *arena = client->arena;
        Strings words = strings_of(arena, argv);
        Strings lines = {};
        Exit exit;

        words.items[0] = find_program(client, argv[0]);
        if (!words.items[0])
                return fail(error, -ENOENT, "%s is neither beside slurmd nor in the system's folders", argv[0]);

        const Command command = {
                .argv = strings_argv(arena, words),
                .environment = environment_for(client),
                .timeout = COMMAND_TIMEOUT,
        };
        int r = process_run(arena, &command, &exit);
        if (r < 0)
                return fail(error, r, "cannot run %s: %s", words.items[0], strerror(-r));
        if (exit.status != 0)
                return fail(error, -EPROTO, "%s %s", argv[0], exit_describe(arena, &exit));

        /* Slurm begins a warning with the program's name. */
        Strings all = text_split(arena, exit.output, "\n");
        FOREACH(line, all)
                if (!startswith(startswith(*line, argv[0]), ": "))
                        APPEND(arena, lines, *line);

        if (ret_lines)
                *ret_lines = lines;
        return 0;
}
