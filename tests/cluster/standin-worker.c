/* Takes the place of src/daemon/worker.c, so that the real daemon can repair a host that is only a folder. Looks go
 * through the real code, under that root. Whatever would change the machine is left to the test's program. */
#include "base/process.h"
#include "daemon/worker.h"
#include "host/observe.h"

Reply work(Arena *arena, ActionType type, const char *argument) {
        const Root *root = &(Root){ .arena = arena, .folder = getenv("STANDIN_ROOT") };
        const char *program = getenv("STANDIN_PROGRAM");
        Reply reply = { .status = STATUS_DONE };
        Exit exit;

        if (!root->folder || !program)
                abort();

        if (type == ACTION_OBSERVE_DRIVER)
                reply.driver = observe_driver(root);
        else if (type == ACTION_OBSERVE_USAGE)
                reply.usage = observe_usage(root, text_split(arena, argument, " "));
        else if (process_run(arena,
                             &(Command){ .argv = ARGV(program, name_of(&work_names, type), argument),
                                         .timeout = USEC_PER_MINUTE },
                             &exit) < 0 ||
                 reply_parse(arena, exit.output, &reply, &(Error){}) < 0)
                abort();
        return reply;
}
