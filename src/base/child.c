#include <sys/epoll.h>
#include <sys/wait.h>

#include "base/child.h"
#include "base/file.h"
#include "base/text.h"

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

/* Called at the output's end, which comes just before the exit, and at the deadline. SIGCHLD would have to be blocked
 * in every program that uses this, and pidfds are newer than our oldest kernel. */
static void settle(void *userdata) {
        Child *child = userdata;
        int status = 0;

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

        _cleanup_(buffer_done) Buffer output = TAKE(child->output, (Buffer){});
        Exit exit = exit_make(ended, status, or_else(output.data, ""));
        child->done(&exit, child->userdata);
}

static int on_output(sd_event_source *source, int fd, uint32_t events, void *userdata) {
        Child *child = userdata;
        char chunk[16384];

        ssize_t n = read(fd, chunk, sizeof chunk);
        if (n <= 0) {
                child->io = event_source_drop(child->io);
                settle(child);
        } else if (child->output.size < OUTPUT_MAX)
                buffer_append(&child->output, chunk, (size_t) n);
        return 0;
}

int child_start(sd_event *event, const Command *command, void (*done)(const Exit *exit, void *userdata), void *userdata,
                Child **ret) {
        Child *child = must(calloc(1, sizeof(Child)));

        *child = (Child){ .deadline = clock_now(CLOCK_MONOTONIC) + command->timeout,
                          .done = done,
                          .userdata = userdata };
        timer_init(&child->timer, event, settle, child);
        timer_at(&child->timer, child->deadline);

        int r = child->fd = process_spawn(command, &child->pid);
        if (r >= 0)
                r = sd_event_add_io(event, &child->io, child->fd, EPOLLIN, on_output, child);
        if (r < 0) {
                child_free(child);
                return r;
        }

        *ret = child;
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
