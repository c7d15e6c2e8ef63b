#include "host/driver/smi.h"
#include "base/process.h"

/* Without nvidia-persistenced, each GPU takes seconds to wake. */
#define TIMEOUT_BASE (12 * USEC_PER_SEC)
#define TIMEOUT_PER_GPU (5 * USEC_PER_SEC)
#define SECOND_TRY_AFTER (500 * USEC_PER_MSEC)
#define EXIT_NO_PERMISSION 4

bool smi_fabric_pending(Arena *arena, const char *output) {
        Strings lines = text_split(arena, output, "\n");

        for (size_t i = 0; i + 2 < lines.n; i++) {
                if (!streq(text_trim(arena, lines.items[i]), "Fabric"))
                        continue;

                const char *state = text_trim(arena, lines.items[i + 1]),
                           *status = text_trim(arena, lines.items[i + 2]);
                if (matches(state, "State*:?In?Progress State*:?Not?Started") ||
                    (matches(state, "State*:?Completed") && matches(status, "Status*") &&
                     !matches(status, "*Success *N/A")))
                        return true;
        }
        return false;
}

static int run(const Probe *p, const char *path, const char *option, Exit *ret) {
        /* NVML loads nvidia-uvm, or the module itself, through nvidia-modprobe. */
        const Command command = { .argv = ARGV(path, option),
                                  .timeout = TIMEOUT_BASE + p->facts->gpus.n * TIMEOUT_PER_GPU,
                                  .no_modules = true };

        return process_run(p->arena, &command, ret);
}

static bool all_passed_through(const DriverFacts *facts) {
        FOREACH(gpu, facts->gpus)
                if (!gpu_is_passed_through(gpu))
                        return false;
        return facts->gpus.n > 0;
}

void probe_smi(const Probe *p) {
        DriverFacts *facts = p->facts;
        Exit exit;

        /* Opening the device with no module loaded would make the kernel ask for it. */
        if (!root_is_live(p->root) || !facts->loaded || facts->transaction.sign || facts->operator_root ||
            all_passed_through(facts))
                return;

        const char *path = program_find(p->arena, "nvidia-smi");
        if (!path)
                return;

        /* Only a failure that lasts counts, unless its cause is plain. */
        int r = run(p, path, "-L", &exit);
        if (r >= 0 && exit.status != 0 && !exit.timed_out && !driver_incoming_version(facts)) {
                usleep(SECOND_TRY_AFTER);
                r = run(p, path, "-L", &exit);
        }
        /* A user's nvidia-smi cannot make missing device nodes, with the setuid helper out of its reach. */
        if (r >= 0 && exit.status != 0 && geteuid() != 0 &&
            (exit.status == EXIT_NO_PERMISSION || root_glob(p->root, "/dev/nvidia[0-9]*").n == 0))
                r = -EACCES;
        if (!probe_check(p, r, path, NEED_IF_PERMITTED))
                return;

        facts->smi.path = path;
        if (exit.status != 0) {
                facts->smi.failure = exit_describe(p->arena, &exit);
                return;
        }

        Strings lines = text_split(p->arena, exit.output, "\n");
        FOREACH(line, lines)
                facts->smi.gpus += matches(*line, "GPU?[0-9]*:*");

        if (facts->has_switch && facts->fabric_manager)
                facts->smi.fabric_pending =
                        run(p, path, "-q", &exit) < 0 || exit.status != 0 || smi_fabric_pending(p->arena, exit.output);
}
