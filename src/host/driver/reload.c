#include "host/driver/reload.h"
#include "base/process.h"
#include "host/driver/kernel.h"

/* For whoever opens the device for a moment, such as a monitoring agent. */
#define BUSY_PATIENCE (3 * USEC_PER_SEC)
#define BUSY_PAUSE (100 * USEC_PER_MSEC)
#define UNLOAD_TIMEOUT (2 * USEC_PER_MINUTE)
#define LOAD_TIMEOUT (5 * USEC_PER_MINUTE)

/* In a process of its own: the kernel can hang in a removal for good, and we hold the package lock and an inhibitor,
 * which would keep out both the cure and the reboot. */
static int remove_module(Arena *arena, const char *name, Error *error) {
        Exit exit = {};

        int r = program_ask(arena, (Command){ .argv = ARGV("rmmod", "--", name), .timeout = UNLOAD_TIMEOUT }, &exit,
                            error);
        if (exit.timed_out)
                return fail(error, -ETIMEDOUT,
                            "the kernel has hung in the removal of %s for %s, and only a reboot ends that", name,
                            timespan_format(arena, UNLOAD_TIMEOUT));

        /* Ubuntu's udev rules remove the siblings by themselves. */
        return access(arena_printf(arena, "/sys/module/%s", name), F_OK) < 0 ? 0 : r;
}

static int reload_list(Arena *arena, Usage *ret, Error *error) {
        *ret = (Usage){};

        int r = kernel_modules(&(Root){ .arena = arena }, ret);
        return r < 0 ? fail(error, r, "cannot read /sys/module/nvidia: %s", describe_errno(r)) : 0;
}

int modules_unload(Arena *arena, Strings *names, Error *error) {
        usec_t deadline = clock_now(CLOCK_MONOTONIC) + BUSY_PATIENCE;
        Strings removed = {};

        for (;;) {
                Usage usage;

                int r = reload_list(arena, &usage, error);
                if (r >= 0 && usage.modules.n == 0)
                        return 0;

                /* Nothing goes until all of them can: the old nvidia-uvm is no longer on disk, and the new one refuses
                 * to load beside the old nvidia. */
                const LoadedModule *pinned = r >= 0 ? usage_unexplained_module(&usage) : NULL;
                if (pinned)
                        error_format(error, "%s is still in use", pinned->name);
                else if (r >= 0) {
                        const char *name = usage.modules.items[0].name;

                        r = remove_module(arena, name, error);
                        if (r == -ETIMEDOUT)
                                return r;
                        if (r >= 0 && !strings_contain(removed, name)) {
                                APPEND(arena, removed, name);
                                strings_add(arena, names, name);
                                deadline = clock_now(CLOCK_MONOTONIC) + BUSY_PATIENCE;
                                continue;
                        }
                        if (r >= 0)
                                error_format(error, "something keeps loading %s again", name);
                }

                if (clock_now(CLOCK_MONOTONIC) >= deadline)
                        return removed.n == 0 ? -EBUSY :
                                                fail(error, -EIO, "%s, after %s had been removed", error->message,
                                                     strings_join(arena, removed, ", "));
                usleep(BUSY_PAUSE);
        }
}

int modules_load(Strings names, Error *error) {
        /* Through modprobe itself, which runs the "install" rules and gives the options of modprobe.d. */
        int r = program_run(ARGV("modprobe", "nvidia"), LOAD_TIMEOUT, error);
        if (r < 0)
                return r;

        /* One that fails must not keep the others out. The first failure is the one that is reported. */
        for (size_t i = names.n; i-- > 0;) {
                Error cause;

                if (streq(names.items[i], "nvidia"))
                        continue;

                int q = program_run(ARGV("modprobe", "--", names.items[i]), LOAD_TIMEOUT, &cause);
                if (q < 0 && r >= 0)
                        r = fail(error, q, "%s", cause.message);
        }
        return r;
}
