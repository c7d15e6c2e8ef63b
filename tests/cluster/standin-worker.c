/* Takes the place of src/daemon/worker/worker.c, so that the real daemon can repair a host that is only a folder.
 * Probes and hooks go through the real code. Whatever would change the machine is left to the test's program. */

#include "base/paths.h"
#include "base/process.h"
#include "daemon/worker/worker.h"
#include "host/hooks.h"

Reply work(Arena *arena, ActionType type, const char *target, Strings arguments) {
        const Root *root = &(Root){ .arena = arena, .folder = getenv("STANDIN_ROOT") };
        const char *program = getenv("STANDIN_PROGRAM");
        Error error = {};
        Reply reply;
        Exit exit;

        if (!root->folder || !program)
                abort();
        if (type == ACTION_PROBE_DRIVER || type == ACTION_PROBE_USAGE)
                return work_probe(root, type, target, arguments);

        if (type == ACTION_RUN_HOOKS) {
                Status status = hooks_run(configuration_directory(), target, arguments, &error);

                return (Reply){ .status = status, .detail = arena_strdup(arena, error.message) };
        }

        const char *what = type == ACTION_RUN_OPERATION ? arguments.items[0] : target;
        if (process_run(
                    arena,
                    &(Command){ .argv = ARGV(program, name_of(&work_names, type), what), .timeout = USEC_PER_MINUTE },
                    &exit) < 0 ||
            reply_parse(arena, exit.output, &reply, &error) < 0)
                abort();
        return reply;
}
