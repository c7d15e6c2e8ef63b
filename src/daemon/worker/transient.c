#include "daemon/worker/transient.h"
#include "base/log.h"
#include "base/paths.h"
#include "host/hooks.h"
#include "host/observe.h"
#include "host/packages/gate.h"
#include "host/proof/prove.h"

static const char *result_path(Arena *arena, const char *name) {
        return arena_printf(arena, "%s/%s-result", runtime_directory(), name);
}

static int read_result(Arena *arena, const char *name, const char *argument, Reply *ret) {
        Bytes text;

        int r = file_read(arena, result_path(arena, name), MEBIBYTE, &text);
        if (r < 0)
                return r;

        const char *rest = startswith(text.data, arena_printf(arena, "%s\n", argument));
        if (!rest)
                return -ENOENT;
        return reply_parse(arena, rest, ret, &(Error){});
}

Reply transient_run(Arena *arena, const char *name, const Transient *transient, bool once, Status fallback) {
        Error error = {};
        Reply reply;

        if (!once)
                unlink(result_path(arena, name));
        else if (read_result(arena, name, transient->argument, &reply) >= 0)
                return reply;

        int r = systemd_run(transient, &error);
        if (read_result(arena, name, transient->argument, &reply) >= 0)
                return reply;

        const char *detail = arena_printf(arena, "%s left no result", transient->unit);
        if (r < 0)
                detail = arena_printf(arena, "%s: %s", detail, error.message);
        return (Reply){ .status = fallback, .detail = detail };
}

static int write_result(const char *name, const char *argument, const Reply *reply) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        const char *path = result_path(arena, name);

        int r = mkdir_parents(path);
        if (r < 0)
                return log_error(r, "Cannot make the folder of %s: %s.", path, strerror(-r));

        r = file_replace(path, arena_printf(arena, "%s\n%s\n", argument, reply_format(arena, reply)), 0600);
        if (r < 0)
                return log_error(r, "Cannot write %s: %s.", path, strerror(-r));
        return 0;
}

int transient_finish(const char *name, const char *argument, Status status, const char *detail) {
        return write_result(name, argument, &(Reply){ .status = status, .detail = detail });
}

int transient_run_hooks(const char *phase) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        Error error = {};

        Status status =
                hooks_run(configuration_directory(), phase, strings_of(arena, (const char *const *) environ), &error);
        if (!streq(phase, "notify"))
                return transient_finish(arena_printf(arena, "%s-hooks", phase), phase, status, error.message);

        if (status != STATUS_DONE)
                log_warning("A notify hook did not pass: %s.", error.message);
        return 0;
}

int transient_run_survey(const char *upgrades) {
        bool keeps = streq(upgrades, "gate");
        Error error = {};

        int r = keeps ? gate_survey(&error) : gate_lift(&error);
        if (r >= 0)
                return transient_finish("survey", upgrades, STATUS_DONE, error.message);

        log_warning("Cannot %s the gate: %s.", keeps ? "keep" : "lift", error.message);
        return transient_finish("survey", upgrades, STATUS_FAILED, error.message);
}

int transient_run_proof(void) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        DriverFacts driver = observe_driver_files(&(Root){ .arena = arena });
        Reply reply = { .status = STATUS_DONE, .proof = prove(arena, &driver, /* beside_jobs= */ false) };

        FOREACH(gpu, reply.proof)
                if (gpu->result == PROOF_PASSED)
                        log_info("CUDA works on %s.", gpu->uuid);
                else
                        log_warning("%s", proof_describe(arena, gpu));

        return write_result("proof", PROOF_OF_ALL, &reply);
}
