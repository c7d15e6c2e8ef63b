#include <sys/epoll.h>
#include <sys/wait.h>

#include "base/child.h"
#include "base/file.h"
#include "base/text.h"

#define CHUNK_SIZE 16384
#define OUTPUT_MAX (64 * MEBIBYTE)
#define REAP_INTERVAL (2 * USEC_PER_MSEC)

struct Child {
        pid_t pid;
        int fd;
        sd_event_source *io;
        Timer timer;
        usec_t deadline;
        Buffer output;
        void (*done)(const Exit *exit, void *userdata);
        void *userdata;
};

/* Called when the output ends, which is just before the exit, and at the deadline. It polls for the exit: SIGCHLD would
 * have to be blocked in every program that uses this, and our oldest kernel has no pidfds. */
static void try_finish(void *userdata) {
        Child *child = userdata;
        int status = 0;

        assert(child->pid > 0);

        bool ended = waitpid(child->pid, &status, WNOHANG) == child->pid;
        if (!ended && clock_now(CLOCK_MONOTONIC) < child->deadline) {
                timer_after(&child->timer, REAP_INTERVAL);
                return;
        }
        if (!ended)
                process_end(child->pid);

        child->pid = 0;
        child->io = event_source_drop(child->io);
        timer_stop(&child->timer);

        /* The callback may free the child, so the output moves out of it first. */
        _cleanup_(buffer_done) Buffer output = child->output;
        child->output = (Buffer){};

        Exit exit = exit_make(ended, status, or_else(output.data, ""));
        child->done(&exit, child->userdata);
}

static int on_output(sd_event_source *source, int fd, uint32_t events, void *userdata) {
        Child *child = userdata;
        char chunk[CHUNK_SIZE];

        ssize_t n = read(fd, chunk, sizeof chunk);
        if (n <= 0) {
                child->io = event_source_drop(child->io);
                try_finish(child);
                return 0;
        }

        if (child->output.size < OUTPUT_MAX)
                buffer_append(&child->output, chunk, (size_t) n);
        return 0;
}

DEFINE_CLEANUP(Child *, child_free)

int child_start(sd_event *event, const Command *command, void (*done)(const Exit *exit, void *userdata), void *userdata,
                Child **ret) {
        assert(done);

        _cleanup_(child_freep) Child *child = must(calloc(1, sizeof(Child)));
        *child = (Child){
                .deadline = clock_now(CLOCK_MONOTONIC) + command->timeout,
                .done = done,
                .userdata = userdata,
        };
        timer_init(&child->timer, event, try_finish, child);
        timer_at(&child->timer, child->deadline);

        child->fd = process_spawn(command, &child->pid);
        if (child->fd < 0)
                return child->fd;

        int r = sd_event_add_io(event, &child->io, child->fd, EPOLLIN, on_output, child);
        if (r < 0)
                return r;

        *ret = TAKE_PTR(child);
        return 0;
}

Child *child_free(Child *child) {
        if (!child)
                return NULL;

        if (child->pid > 0)
                process_end(child->pid);
        event_source_drop(child->io);
        closep(&child->fd);
        timer_done(&child->timer);
        buffer_done(&child->output);
        free(child);
        return NULL;
}
