#include <stdio.h>
#include <sys/prctl.h>

#include "base/process.h"
#include "base/root.h"
#include "core/diagnose/proof-schema.h"
#include "host/proof/cuda.h"
#include "host/proof/nvml.h"
#include "host/proof/prove.h"

/* Without nvidia-persistenced, each child wakes every GPU, which takes seconds. */
#define TIMEOUT_BASE (30 * USEC_PER_SEC)
#define TIMEOUT_PER_GPU (5 * USEC_PER_SEC)

#define SELF GpuHealth
static const Schema health_schema = SCHEMA(STRING(uuid), STRING(failure), ENUM(busy, answer_names), BOOL(prohibited),
                                           BOOL(vgpu_host), BOOL(has_no_instance), ENUM(in_fabric, answer_names),
                                           STRING(fabric_error), NUMBER(recovery_action), BOOL(remap_failed));
#undef SELF

#define SELF Inventory
static const Schema inventory_schema = SCHEMA(STRING(failure), OBJECTS(gpus, health_schema), BOOL(awaits_attestation));
#undef SELF

void prove_as_child(const char *task) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        _cleanup_json_ Json *json = NULL;

        /* Started as /proc/self/exe, it would be called "exe" among the GPU's users. */
        prctl(PR_SET_NAME, "lockstep-proof");

        if (streq(task, "inventory")) {
                Inventory inventory = nvml_take_inventory(arena);

                json = codec_encode(&inventory_schema, &inventory);
        } else if (streq(task, "kernel")) {
                GpuProof proof = cuda_run_kernel(arena);

                json = codec_encode(&gpu_proof_schema, &proof);
        } else
                return;

        printf("\n%s\n", json_format(json, false));
        fflush(stdout);

        /* Without the libraries' exit handlers, which could still crash. */
        _exit(EXIT_SUCCESS);
}

static const char *const *child_environment(Arena *arena, const char *uuid) {
        Strings variables = {};

        for (char **variable = environ; *variable; variable++)
                if (!matches(*variable, "CUDA_VISIBLE_DEVICES=* CUDA_CACHE_DISABLE=* CUDA_MPS_PIPE_DIRECTORY=*"))
                        APPEND(arena, variables, *variable);

        /* A kernel from the cache would leave the driver's compiler untried. */
        APPEND(arena, variables, "CUDA_CACHE_DISABLE=1");
        /* Through MPS we would start a server, which stays on the GPU. */
        APPEND(arena, variables, "CUDA_MPS_PIPE_DIRECTORY=/nonexistent");

        /* One process sees only one MIG instance, and one bad GPU can fail cuInit for all that are visible. */
        if (!streq(uuid, PROOF_OF_ALL))
                APPEND(arena, variables, arena_printf(arena, "CUDA_VISIBLE_DEVICES=%s", uuid));
        return strings_argv(arena, variables);
}

static int decode(Arena *arena, const char *line, const Schema *schema, void *ret, Error *error) {
        _cleanup_json_ Json *json = NULL;

        int r = json_parse((Bytes){ line, strlen(line) }, &json, error);
        if (r < 0)
                return r;
        return codec_decode(arena, schema, json, ret, error);
}

/* -ETIME if it hung. */
static int ask_child(Arena *arena, const DriverFacts *driver, const char *task, const char *uuid, const Schema *schema,
                     void *ret, Error *error) {
        const Command command = {
                .argv = ARGV("/proc/self/exe", PROOF_CHILD_OPTION, task),
                .environment = child_environment(arena, uuid),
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
                return decode(arena, last, schema, ret, error);
        if (exit.timed_out)
                return fail(error, -ETIME, "%s did not return within %s", last,
                            timespan_format(arena, command.timeout));
        if (exit.status > EXIT_SIGNAL_BASE)
                return fail(error, -EPROTO, "%s crashed (%s)", last, strsignal(exit.status - EXIT_SIGNAL_BASE));
        return fail(error, -EPROTO, "%s exited %d", last, exit.status);
}

static GpuProof proof_without_answer(Arena *arena, int r, const Error *error) {
        return (GpuProof){ .result = r == -ETIME ? PROOF_HUNG : PROOF_ERROR,
                           .detail = arena_strdup(arena, error->message) };
}

static void run_kernel(Arena *arena, const DriverFacts *driver, GpuProof *gpu) {
        GpuProof answer = {};
        Error error;

        int r = ask_child(arena, driver, "kernel", gpu->uuid, &gpu_proof_schema, &answer, &error);
        if (r < 0)
                answer = proof_without_answer(arena, r, &error);

        gpu->result = answer.result;
        gpu->detail = answer.detail;
}

/* Each process that has initialised CUDA holds a reference on nvidia-uvm. */
static bool cuda_is_in_use(Arena *arena) {
        const char *references;

        int r = root_read_line(&(Root){ .arena = arena }, "/sys/module/nvidia_uvm/refcnt", &references);
        return r >= 0 && !streq(references, "0");
}

Proof prove(Arena *arena, const DriverFacts *driver, bool beside_jobs) {
        Inventory inventory = {};
        Proof proof = {};
        Error error;

        int r = ask_child(arena, driver, "inventory", PROOF_OF_ALL, &inventory_schema, &inventory, &error);
        if (r == -ETIME) {
                GpuProof all = proof_without_answer(arena, r, &error);

                all.uuid = PROOF_OF_ALL;
                APPEND(arena, proof, all);
                return proof;
        }
        if (r < 0)
                inventory.failure = arena_strdup(arena, error.message);

        Occasion occasion = {
                .beside_jobs = beside_jobs,
                .cuda_in_use = cuda_is_in_use(arena),
                .shared_fabric = driver->fabric.shared,
        };

        proof = inventory_judge(arena, &inventory, occasion);
        for (size_t i = 0; i < proof.n; i++)
                if (proof.items[i].result == PROOF_PASSED)
                        run_kernel(arena, driver, proof.items + i);
        return proof;
}
