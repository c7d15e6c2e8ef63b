#include <stdio.h>

#include "base/process.h"
#include "host/proof/child.h"

/* Without nvidia-persistenced, each child wakes every GPU, which takes seconds. */
#define TIMEOUT_BASE (30 * USEC_PER_SEC)
#define TIMEOUT_PER_GPU (5 * USEC_PER_SEC)

void child_answer(const Schema *schema, const void *answer) {
        _cleanup_json_ Json *json = codec_encode(schema, answer);

        printf("\n%s\n", json_format(json, false));
        fflush(stdout);

        /* Without the libraries' exit handlers, which could still crash. */
        _exit(EXIT_SUCCESS);
}

static bool sets_variable(Strings variables, const char *assignment) {
        size_t length = strcspn(assignment, "=") + 1;

        FOREACH(variable, variables)
                if (strncmp(*variable, assignment, length) == 0)
                        return true;
        return false;
}

static const char *const *child_environment(Arena *arena, Strings own) {
        Strings variables = {};

        strings_extend(arena, &variables, own);
        /* A kernel from the cache would leave the driver's compiler untried. */
        APPEND(arena, variables, "CUDA_CACHE_DISABLE=1");
        /* Through MPS we would start a server, which stays on the GPU. */
        APPEND(arena, variables, "CUDA_MPS_PIPE_DIRECTORY=/nonexistent");

        for (char **variable = environ; *variable; variable++)
                if (!sets_variable(variables, *variable) && !startswith(*variable, "CUDA_VISIBLE_DEVICES="))
                        APPEND(arena, variables, *variable);
        return strings_argv(arena, variables);
}

static int decode(Arena *arena, const char *line, const Schema *schema, void *ret, Error *error) {
        _cleanup_json_ Json *json = NULL;

        int r = json_parse((Bytes){ line, strlen(line) }, &json, error);
        if (r < 0)
                return r;
        return codec_decode(arena, schema, json, ret, error);
}

int child_ask(Arena *arena, const DriverFacts *driver, const ChildTask *task, void *ret, Error *error) {
        const Command command = {
                .argv = ARGV("/proc/self/exe", PROOF_CHILD_OPTION, task->name),
                .environment = child_environment(arena, task->variables),
                .timeout = TIMEOUT_BASE + driver->gpus.n * TIMEOUT_PER_GPU,
                .errors = ERRORS_DISCARD,
                /* As any job does, it may load nvidia-uvm, but only the one that goes with the loaded module. */
                .no_modules = !driver->loaded || !streq(driver->loaded, driver->disk.version),
        };
        Exit exit;

        int r = process_run(arena, &command, &exit);
        if (r < 0)
                return fail(error, r, "cannot start a process: %s", strerror(-r));

        /* The last line is the answer, or else the call that it never came back from. */
        Strings lines = text_split(arena, exit.output, "\n");
        const char *last = lines.n > 0 ? lines.items[lines.n - 1] : "the proof's process";

        if (startswith(last, "{"))
                return decode(arena, last, task->schema, ret, error);

        if (task->ret_call)
                *task->ret_call = last;
        if (exit.timed_out)
                return fail(error, -ETIME, "%s did not return within %s", last,
                            timespan_format(arena, command.timeout));
        if (exit.status > EXIT_SIGNAL_BASE)
                return fail(error, -EPROTO, "%s crashed (%s)", last, strsignal(exit.status - EXIT_SIGNAL_BASE));
        return fail(error, -EPROTO, "%s exited %d", last, exit.status);
}
