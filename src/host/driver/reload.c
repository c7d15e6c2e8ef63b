#include "host/driver/reload.h"
#include "base/process.h"
#include "host/driver/kernel.h"

/* How long to wait for a program that opens the device for a moment, such as a monitoring agent. */
#define BUSY_TIMEOUT (3 * USEC_PER_SEC)
#define BUSY_POLL_INTERVAL (100 * USEC_PER_MSEC)
#define UNLOAD_TIMEOUT (2 * USEC_PER_MINUTE)
#define LOAD_TIMEOUT (5 * USEC_PER_MINUTE)

typedef enum Removal {
        REMOVAL_NONE_LEFT,
        REMOVAL_DONE,
        REMOVAL_TRY_AGAIN, /* the error says why */
        REMOVAL_HUNG,      /* the error says so */
} Removal;

/* In a process of its own, because the kernel can hang in a removal for good. We hold the package lock and a shutdown
 * inhibitor, so if we hung we would block both a fix and a reboot. */
static int remove_module(Arena *arena, const char *name, Error *error) {
        const Command command = { .argv = ARGV("rmmod", "--", name), .timeout = UNLOAD_TIMEOUT };
        Exit exit = {};

        int r = program_ask(arena, command, &exit, error);
        if (exit.timed_out)
                return fail(error, -ETIMEDOUT,
                            "the kernel has hung in the removal of %s for %s, and only a reboot ends that", name,
                            timespan_format(arena, UNLOAD_TIMEOUT));

        /* rmmod fails for a module that is already gone, and Ubuntu's udev rules remove the siblings by themselves. */
        if (access(arena_printf(arena, "/sys/module/%s", name), F_OK) < 0)
                return 0;
        return r;
}

/* Removes the first module in the order of unloading, and appends its name to the list. */
static Removal remove_next_module(Arena *arena, Strings *removed, Error *error) {
        Usage usage = {};

        int r = kernel_modules(&(Root){ .arena = arena }, &usage);
        if (r < 0) {
                error_format(error, "cannot read /sys/module/nvidia: %s", describe_errno(r));
                return REMOVAL_TRY_AGAIN;
        }
        if (usage.modules.n == 0)
                return REMOVAL_NONE_LEFT;

        /* No module is removed until all of them can be. The old nvidia-uvm is no longer on disk, and the new one
         * refuses to load beside the old nvidia. */
        const LoadedModule *pinned = usage_unexplained_module(&usage);
        if (pinned) {
                error_format(error, "%s is still in use", pinned->name);
                return REMOVAL_TRY_AGAIN;
        }

        const char *name = usage.modules.items[0].name;
        r = remove_module(arena, name, error);
        if (r == -ETIMEDOUT)
                return REMOVAL_HUNG;
        if (r < 0)
                return REMOVAL_TRY_AGAIN;

        if (strings_contain(*removed, name)) {
                error_format(error, "something keeps loading %s again", name);
                return REMOVAL_TRY_AGAIN;
        }

        APPEND(arena, *removed, name);
        return REMOVAL_DONE;
}

/* The same, but it keeps trying for BUSY_TIMEOUT. */
static Removal remove_next_module_with_retries(Arena *arena, Strings *removed, Error *error) {
        usec_t deadline = clock_now(CLOCK_MONOTONIC) + BUSY_TIMEOUT;

        for (;;) {
                Removal removal = remove_next_module(arena, removed, error);
                if (removal != REMOVAL_TRY_AGAIN)
                        return removal;
                if (clock_now(CLOCK_MONOTONIC) >= deadline)
                        return removal;

                usleep(BUSY_POLL_INTERVAL);
        }
}

int modules_unload(Arena *arena, Strings *names, Error *error) {
        Strings removed = {};
        Removal removal;

        do
                removal = remove_next_module_with_retries(arena, &removed, error);
        while (removal == REMOVAL_DONE);

        FOREACH(name, removed)
                strings_add(arena, names, *name);

        if (removal == REMOVAL_NONE_LEFT)
                return 0;
        if (removal == REMOVAL_HUNG)
                return -ETIMEDOUT;
        if (removed.n == 0)
                return -EBUSY;
        return fail(error, -EIO, "%s, after %s had been removed", error->message, strings_join(arena, removed, ", "));
}

int modules_load(Strings names, Error *error) {
        int first_failure = 0;

        /* Through modprobe itself, which runs the "install" rules and gives the options of modprobe.d. */
        int r = program_run(ARGV("modprobe", "nvidia"), LOAD_TIMEOUT, error);
        if (r < 0)
                return r;

        /* One that fails must not keep the others out. The first failure is the one that is reported. */
        for (size_t i = names.n; i > 0; i--) {
                const char *name = names.items[i - 1];
                Error cause;

                if (streq(name, "nvidia"))
                        continue;

                r = program_run(ARGV("modprobe", "--", name), LOAD_TIMEOUT, &cause);
                if (r < 0 && first_failure == 0)
                        first_failure = fail(error, r, "%s", cause.message);
        }
        return first_failure;
}
