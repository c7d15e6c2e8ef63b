#include "daemon/worker/transient.h"
#include "base/log.h"
#include "base/paths.h"
#include "base/private.h"
#include "core/repair/gpu-setup.h"
#include "host/bridge/setup.h"
#include "host/bridge/sync.h"
#include "host/hooks.h"
#include "host/observe.h"
#include "host/proof/prove.h"
#include "host/upgrade/gate.h"
#include "store/record-file.h"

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
                log_warning("A notify hook did not pass: %s.", text_for_root(arena, error.message));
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

int transient_run_bridge(const char *order) {
        Error error = {};
        int r;

        if (streq(order, "mend"))
                r = bridge_mend(&error);
        else if (streq(order, "remove"))
                r = bridge_remove(&error);
        else
                r = bridge_sync(order, &error);

        if (r < 0)
                log_warning("Cannot bring the bridge and the kept files up to date: %s.", error.message);

        /* Nobody reads a result of these two. */
        if (!matches(order, "mend remove"))
                transient_finish("bridge", order, r < 0 ? STATUS_FAILED : STATUS_DONE, error.message);
        return r;
}

static Reply restore_settings(const Root *root, const DriverFacts *driver) {
        Record record;
        Error error;

        int r = record_load(root, &record, &error);
        if (r < 0)
                return (Reply){ .status = STATUS_FAILED, .detail = arena_strdup(root->arena, error.message) };

        const char *unset = gpu_setup_restore(root->arena, driver, &record.attempt.setup);
        return (Reply){ .status = unset ? STATUS_REFUSED : STATUS_DONE, .detail = unset };
}

static Reply read_settings(Arena *arena, const DriverFacts *driver, bool with_mig) {
        GpuSetup setup;
        Error error;

        if (!driver->loaded)
                return (Reply){ .status = STATUS_FAILED, .detail = "the nvidia module is not loaded" };

        int r = gpu_setup_read(arena, driver, with_mig, &setup, &error);
        if (r < 0)
                return (Reply){ .status = STATUS_FAILED, .detail = arena_strdup(arena, error.message) };

        FOREACH(setting, setup.settings)
                log_info("Noted %s.", gpu_setting_describe(arena, setting));
        return (Reply){ .status = STATUS_DONE, .detail = gpu_setup_format(arena, &setup) };
}

int transient_run_settings(const char *what) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        const Root *root = &(Root){ .arena = arena };
        DriverFacts driver = observe_gpus(root);
        Reply reply;

        if (streq(what, SETTINGS_RESTORE))
                reply = restore_settings(root, &driver);
        else
                reply = read_settings(arena, &driver, streq(what, SETTINGS_READ_WITH_MIG));
        return write_result("settings", what, &reply);
}
