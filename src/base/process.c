#include <fcntl.h>
#include <linux/capability.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/select.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/process.h"
#include "base/text.h"

#define OUTPUT_MAX (4 * MEBIBYTE)
#define EXIT_NOT_RUN 127

const char *program_find(Arena *arena, const char *name) {
        return program_find_in(arena, name, SYSTEM_PATH);
}

const char *program_find_in(Arena *arena, const char *name, const char *search_path) {
        Strings folders = text_split(arena, search_path, ":");

        FOREACH(folder, folders) {
                const char *path = arena_printf(arena, "%s/%s", *folder, name);

                if (access(path, X_OK) == 0)
                        return path;
        }
        return NULL;
}

/* libcurl opens its sockets without O_CLOEXEC, and they carry the node's credential. */
static void close_other_descriptors(void) {
#ifdef SYS_close_range
        if (syscall(SYS_close_range, STDERR_FILENO + 1, ~0U, 0) == 0)
                return;
#endif
        for (int fd = STDERR_FILENO + 1; fd < FD_SETSIZE; fd++)
                close(fd);
}

/* libcurl's resolver has threads, so only async-signal-safe calls may follow the fork. */
static _Noreturn void become(const Command *command, int output) {
        static const char *const bare[] = { "PATH=" SYSTEM_PATH, "LC_ALL=C", NULL };
        int null = open("/dev/null", O_RDWR | O_CLOEXEC), input = command->input > 0 ? command->input : null;
        sigset_t none;

        sigemptyset(&none);
        if (setpgid(0, 0) < 0 || sigprocmask(SIG_SETMASK, &none, NULL) < 0 || signal(SIGPIPE, SIG_DFL) == SIG_ERR ||
            (command->output == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) < 0) || dup2(input, STDIN_FILENO) < 0 ||
            dup2(output, STDOUT_FILENO) < 0 ||
            (command->errors != ERRORS_INHERIT &&
             dup2(command->errors == ERRORS_MERGE ? output : null, STDERR_FILENO) < 0))
                _exit(EXIT_NOT_RUN);

        if (command->no_modules) {
                if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
                        _exit(EXIT_NOT_RUN);
                if (geteuid() == 0 && prctl(PR_CAPBSET_READ, CAP_SYS_MODULE) != 0 &&
                    prctl(PR_CAPBSET_DROP, CAP_SYS_MODULE) < 0)
                        _exit(EXIT_NOT_RUN);
        }

        close_other_descriptors();
        execve(command->argv[0], (char *const *) command->argv,
               (char *const *) (command->environment ? command->environment : bare));
        _exit(EXIT_NOT_RUN);
}

int process_spawn(const Command *command, pid_t *ret_pid) {
        int ends[2];

        if (pipe2(ends, O_CLOEXEC) < 0)
                return negative_errno();
        _cleanup_(closep) int reader = ends[0], writer = ends[1];

        pid_t pid = fork();
        if (pid < 0)
                return negative_errno();
        if (pid == 0)
                become(command, command->output > 0 ? command->output : writer);

        /* On both sides of the fork, so that the group exists whoever runs first. */
        setpgid(pid, pid);
        *ret_pid = pid;
        return TAKE_FD(reader);
}

static bool reap(pid_t pid, usec_t deadline, int *ret_status) {
        for (usec_t pause = 100; waitpid(pid, ret_status, WNOHANG) == 0; pause = MIN(2 * pause, 50 * USEC_PER_MSEC)) {
                if (clock_now(CLOCK_MONOTONIC) >= deadline)
                        return false;
                usleep((useconds_t) pause);
        }
        return true;
}

void process_end(pid_t pid) {
        kill(-pid, SIGKILL);
        reap(pid, clock_now(CLOCK_MONOTONIC) + USEC_PER_SEC, NULL);
}

static void collect(int fd, usec_t deadline, Buffer *output) {
        for (usec_t now; (now = clock_now(CLOCK_MONOTONIC)) < deadline;) {
                char chunk[4096];

                if (poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1,
                         (int) MIN((deadline - now) / 1000 + 1, INT32_MAX)) <= 0)
                        continue;

                ssize_t n = read(fd, chunk, sizeof chunk);
                if (n <= 0)
                        return;
                if (output->size < OUTPUT_MAX)
                        buffer_append(output, chunk, (size_t) n);
        }
}

Exit exit_make(bool ended, int wait_status, const char *output) {
        int signal_number = ended ? WTERMSIG(wait_status) : SIGKILL;

        return (Exit){
                .status = ended && WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 128 + signal_number,
                .timed_out = !ended,
                .output = output,
        };
}

int process_run(Arena *arena, const Command *command, Exit *ret) {
        _cleanup_(buffer_done) Buffer output = {};
        usec_t deadline = clock_now(CLOCK_MONOTONIC) + command->timeout;
        int status = 0;
        pid_t pid = 0;

        _cleanup_(closep) int fd = process_spawn(command, &pid);
        if (fd < 0)
                return fd;

        collect(fd, deadline, &output);
        bool ended = reap(pid, deadline, &status);
        if (!ended)
                process_end(pid);

        *ret = exit_make(ended, status, arena_strdup(arena, or_else(output.data, "")));
        return 0;
}

const char *exit_describe(Arena *arena, const Exit *exit) {
        const char *output = text_excerpt(arena, exit->output);
        const char *how =
                exit->timed_out ? "did not end in time and was killed" : arena_printf(arena, "exited %d", exit->status);

        return isempty(output) ? how : arena_printf(arena, "%s: \"%s\"", how, output);
}

int program_ask(Arena *arena, Command command, Exit *ret, Error *error) {
        Strings words = strings_of(arena, command.argv);

        words.items[0] = program_find(arena, command.argv[0]);
        if (!words.items[0])
                return fail(error, -ENOENT, "%s is not installed", command.argv[0]);

        command.argv = strings_argv(arena, words);
        int r = process_run(arena, &command, ret);
        if (r < 0)
                return fail(error, r, "cannot run %s: %s", words.items[0], strerror(-r));
        if (ret->status != 0)
                return fail(error, -EPROTO, "%s %s", text_excerpt(arena, strings_join(arena, words, " ")),
                            exit_describe(arena, ret));
        return 0;
}

int program_run(const char *const *argv, usec_t timeout, Error *error) {
        _cleanup_(arena_freep) Arena *arena = arena_new();

        return program_ask(arena, (Command){ .argv = argv, .timeout = timeout }, &(Exit){}, error);
}
