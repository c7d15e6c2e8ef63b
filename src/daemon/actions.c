/* The table of actions, at the end of this file, and the functions that it names.
 *
 * A decision asks for an action by its type. The runner reads in the row when it may start, and which facts it gives or
 * makes stale. The daemon starts a worker for it, with the row's timeout. The worker calls the row's function, or has a
 * transient unit do that. A unit is outside the daemon's sandbox, and outlives a restart. */

#include "daemon/actions.h"
#include "base/log.h"
#include "base/paths.h"
#include "daemon/worker/operation.h"
#include "daemon/worker/outside.h"
#include "daemon/worker/systemd.h"
#include "host/bridge/sync.h"
#include "host/driver/kernel.h"
#include "host/driver/xid.h"
#include "host/hooks.h"
#include "host/membership.h"
#include "host/observe.h"
#include "host/processes.h"
#include "host/proof/gpu-setup.h"
#include "host/proof/prove.h"
#include "host/proof/snapshot.h"
#include "host/upgrade/gate.h"
#include "host/users/containers.h"
#include "store/record-file.h"

#define PROBE_TIMEOUT (5 * USEC_PER_MINUTE)
#define CHANGE_TIMEOUT (20 * USEC_PER_MINUTE)
/* For an action that has a deadline for each of its parts. */
#define NO_TIMEOUT USEC_INFINITY

/* The target of a probe of the driver that also asks whether the system wants a reboot. */
#define WITH_REBOOT_REQUEST "reboot-request"

#define RESTORE_VARIABLE "LOCKSTEP_RESTORE_SETTINGS"

static Reply done_or_failed(const Work *work, int r, const Error *error) {
        return reply_of(work->root->arena, r < 0 ? STATUS_FAILED : STATUS_DONE, error);
}

/* What comes with either probe. */
static Reply probe_host(const Root *root) {
        return (Reply){
                .status = STATUS_DONE,
                .kubelet = kubelet_find(root),
                .has_slurmd = slurmd_find(root).present,
                .hooks = hooks_find(&(Root){ .arena = root->arena }, configuration_directory()),
        };
}

static void prepare_driver_probe(Arena *arena, const Facts *f, Action *action) {
        if (f->settings.follow_reboot_required)
                action->target = WITH_REBOOT_REQUEST;
}

static Reply probe_driver(const Work *work) {
        const Root *root = work->root;
        const Root cached = { .arena = root->arena, .folder = root->folder, .cache = CACHE_FILL };
        Reply reply = probe_host(root);

        if (!strings_contain(work->arguments, PROBE_IN_FULL) && observe_early_mismatch(&cached, &reply.driver)) {
                reply.status = STATUS_DEFERRED;
                return reply;
        }

        reply.driver = observe_driver(&cached);
        if (streq(work->target, WITH_REBOOT_REQUEST))
                reply.driver.reboot_required = reply.driver.transaction.sign ? ANSWER_NO : observe_reboot_request(root);
        return reply;
}

static void prepare_usage_probe(Arena *arena, const Facts *f, Action *action) {
        action->arguments = f->settings.stop_units;
}

static Reply probe_usage(const Work *work) {
        Reply reply = probe_host(work->root);

        reply.usage = observe_usage(work->root, work->arguments);
        return reply;
}

/* Long enough for a program that cannot open the GPU to give up. */
#define WATCH_TIME (2 * USEC_PER_SEC)

/* Units and containers are started alike. */
typedef struct Supervisor {
        int (*set_running)(const char *target, Strings arguments, bool running, Error *error);
        int (*has_failed)(const char *target, Strings arguments, Error *error);
} Supervisor;

static int unit_set_running(const char *unit, Strings arguments, bool running, Error *error) {
        return systemd_set_active(unit, running, error);
}

static int unit_has_failed(const char *unit, Strings arguments, Error *error) {
        return systemd_has_failed(unit, error);
}

static const Supervisor of_units = { unit_set_running, unit_has_failed };
static const Supervisor of_containers = { container_set_running, container_has_failed };

static int start(const Supervisor *supervisor, const char *target, Strings arguments, Error *error) {
        int r;

        if (strings_contain(arguments, START_IF_FAILED)) {
                r = supervisor->has_failed(target, arguments, error);
                if (r <= 0)
                        return r;
        }

        r = supervisor->set_running(target, arguments, true, error);
        if (r < 0 || !strings_contain(arguments, START_AND_WATCH))
                return r;

        usleep(WATCH_TIME);
        r = supervisor->has_failed(target, arguments, error);
        if (r > 0)
                return fail(error, -EIO, "it failed just after its start");
        return r;
}

static Reply stop_unit(const Work *work) {
        Error error = {};

        int r = systemd_set_active(work->target, false, &error);
        return done_or_failed(work, r, &error);
}

static Reply start_unit(const Work *work) {
        Error error = {};
        int r;

        if (strings_contain(work->arguments, START_AGAIN))
                r = systemd_restart(work->target, &error);
        else
                r = start(&of_units, work->target, work->arguments, &error);
        return done_or_failed(work, r, &error);
}

static Reply stop_container(const Work *work) {
        Error error = {};

        int r = container_set_running(work->target, work->arguments, false, &error);
        return done_or_failed(work, r, &error);
}

static Reply start_container(const Work *work) {
        Error error = {};

        int r = start(&of_containers, work->target, work->arguments, &error);
        return done_or_failed(work, r, &error);
}

static Reply end_process(const Work *work) {
        Error error = {};

        int r = process_terminate(work->target, &error);
        return done_or_failed(work, r, &error);
}

/* Each phase has a unit of its own. */
static void specialize_hooks(const Work *work, ActionInfo *info) {
        Arena *arena = work->root->arena;

        info->unit.name = arena_printf(arena, "%s-hooks", work->target);
        info->unit.description = arena_printf(arena, "Run of the %s hooks", work->target);
        info->unit.targets = strings_join(arena, hook_phases(), " ");
}

static Reply run_hooks(const Work *work) {
        Arena *arena = work->root->arena;
        Strings variables = strings_of(arena, (const char *const *) environ);
        Error error = {};

        Status status = hooks_run(configuration_directory(), work->target, variables, &error);

        /* Nobody waits for their result. */
        if (status != STATUS_DONE && value_of(&hook_phase_names, work->target) == HOOK_NOTIFY)
                log_warning("A notify hook did not pass: %s.", error.message);
        return reply_of(arena, status, &error);
}

static Reply survey(const Work *work) {
        bool keeps = streq(work->target, "gate");
        Error error = {};

        int r = keeps ? gate_survey(&error) : gate_lift(&error);
        if (r < 0)
                log_warning("Cannot %s the gate: %s.", keeps ? "keep" : "lift", error.message);
        return done_or_failed(work, r, &error);
}

static void prepare_proof(Arena *arena, const Facts *f, Action *action) {
        action->target = PROOF_OF_ALL;
}

static Reply run_proof(const Work *work) {
        Arena *arena = work->root->arena;
        DriverFacts driver = observe_driver_files(work->root);
        Reply reply = { .status = STATUS_DONE, .proof = prove(arena, &driver, /* beside_jobs= */ false) };

        FOREACH(gpu, reply.proof)
                if (gpu->result == PROOF_PASSED)
                        log_info("CUDA works on %s.", gpu->uuid);
                else
                        log_warning("%s", proof_describe(arena, gpu));
        return reply;
}

static Reply hold_gpus(const Work *work) {
        DriverFacts driver = observe_gpus(work->root);

        /* Opening the device with no module loaded would make the kernel load it. */
        probe_guest(&(Probe){ work->root, work->root->arena, &driver });
        if (driver.loaded && !driver_awaits_persistenced(&driver))
                gpus_hold(work->root->arena, &driver);
        return (Reply){ .status = STATUS_DONE };
}

static Reply read_xids(const Work *work) {
        Arena *arena = work->root->arena;
        const char *line;
        Error error;
        usec_t since;

        int r = parse_number(work->target, &since);
        if (r < 0)
                return (Reply){ .status = STATUS_FAILED, .detail = "the worker was given no uptime" };

        r = xid_find(arena, since, &line, &error);
        if (r < 0)
                return reply_of(arena, STATUS_FAILED, &error);
        return (Reply){ .status = line ? STATUS_REFUSED : STATUS_DONE, .detail = line };
}

/* The setting may come from the cluster's policy, which the unit cannot read. */
static void prepare_sync(Arena *arena, const Facts *f, Action *action) {
        if (f->settings.restore_settings)
                APPEND(arena, action->arguments, RESTORE_VARIABLE "=yes");
}

static Reply sync_bridge(const Work *work) {
        Error error = {};

        int r = bridge_sync(work->target, streq(getenv(RESTORE_VARIABLE), "yes"), &error);
        if (r < 0)
                log_warning("Cannot bring the bridge and the kept files up to date: %s.", error.message);
        return done_or_failed(work, r, &error);
}

static Reply restore_settings(const Root *root, const DriverFacts *driver) {
        Record record;
        Error error;

        int r = record_load(root, &record, &error);
        if (r < 0)
                return reply_of(root->arena, STATUS_FAILED, &error);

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
                return reply_of(arena, STATUS_FAILED, &error);

        FOREACH(setting, setup.settings)
                log_info("Noted %s.", gpu_setting_describe(arena, setting));
        return (Reply){ .status = STATUS_DONE, .detail = gpu_setup_format(arena, &setup) };
}

static Reply take_snapshot(const Root *root, const DriverFacts *driver) {
        Snapshot snapshot = snapshot_take(root, driver);

        FOREACH(feature, snapshot.features)
                log_info("Found %s.", feature->name);
        return (Reply){ .status = STATUS_DONE, .detail = snapshot_format(root->arena, &snapshot) };
}

static Reply carry_settings(const Work *work) {
        DriverFacts driver = observe_gpus(work->root);

        if (streq(work->target, SETTINGS_RESTORE))
                return restore_settings(work->root, &driver);
        if (streq(work->target, SETTINGS_SNAPSHOT))
                return take_snapshot(work->root, &driver);
        return read_settings(work->root->arena, &driver, streq(work->target, SETTINGS_READ_WITH_MIG));
}

/* An install has no deadline on purpose, and a build has its own. */
static void specialize_operation(const Work *work, ActionInfo *info) {
        /* In the unit, which reads the type from the record. */
        if (work->arguments.n == 0)
                return;

        switch (value_of(&operation_names, work->arguments.items[0])) {
        case OPERATION_UPGRADE:
                info->unit.name = "upgrade";
                info->unit.description = "Upgrade of the NVIDIA driver";
                info->timeout = NO_TIMEOUT;
                break;
        case OPERATION_ROLLBACK:
                info->unit.name = "rollback";
                info->unit.description = "Rollback of the NVIDIA driver";
                info->timeout = NO_TIMEOUT;
                break;
        case OPERATION_BUILD:
                info->unit.name = "build";
                info->unit.description = "Build of the NVIDIA driver's module";
                info->timeout = NO_TIMEOUT;
                break;
        }
}

/* clang-format off */
const ActionInfo action_table[_ACTION_TYPE_MAX] = {
        [ACTION_PROBE_DRIVER] = {
                .name = "observe-driver",
                .lane = LANE_HOST,
                .pace = PACE_AT_ONCE,
                .reads = FACTS_DRIVER,
                .timeout = PROBE_TIMEOUT,
                .prepare = prepare_driver_probe,
                .run = probe_driver,
        },
        [ACTION_PROBE_USAGE] = {
                .name = "observe-usage",
                .lane = LANE_HOST,
                .pace = PACE_AT_ONCE,
                .reads = FACTS_USAGE,
                .timeout = PROBE_TIMEOUT,
                .prepare = prepare_usage_probe,
                .run = probe_usage,
        },
        [ACTION_STOP_UNIT] = {
                .name = "stop-unit",
                .lane = LANE_HOST,
                .makes_stale = FACTS_USAGE,
                .timeout = CHANGE_TIMEOUT,
                .run = stop_unit,
        },
        [ACTION_START_UNIT] = {
                .name = "start-unit",
                .lane = LANE_HOST,
                .makes_stale = FACTS_USAGE | FACTS_DRIVER,
                .timeout = CHANGE_TIMEOUT,
                .run = start_unit,
        },
        [ACTION_STOP_CONTAINER] = {
                .name = "stop-container",
                .lane = LANE_HOST,
                .makes_stale = FACTS_USAGE,
                .timeout = CHANGE_TIMEOUT,
                .run = stop_container,
        },
        [ACTION_START_CONTAINER] = {
                .name = "start-container",
                .lane = LANE_HOST,
                .makes_stale = FACTS_USAGE,
                .timeout = CHANGE_TIMEOUT,
                .run = start_container,
        },
        [ACTION_END_PROCESS] = {
                .name = "end-process",
                .lane = LANE_HOST,
                .makes_stale = FACTS_USAGE,
                .timeout = CHANGE_TIMEOUT,
                .run = end_process,
        },
        [ACTION_RUN_HOOKS] = {
                .name = "run-hooks",
                .lane = LANE_HOST,
                .makes_stale = FACTS_USAGE | FACTS_DRIVER_IN_VALIDATION,
                .timeout = NO_TIMEOUT,
                .unit = {
                        .option = "--hooks",
                        .has_variables = true,
                },
                .specialize = specialize_hooks,
                .run = run_hooks,
        },
        [ACTION_SURVEY] = {
                .name = "survey",
                .lane = LANE_SURVEY,
                .pace = PACE_SLOW,
                .makes_stale = FACTS_DRIVER,
                .timeout = NO_TIMEOUT,
                .unit = {
                        .name = "survey",
                        .description = "Survey of the NVIDIA driver's packages",
                        .option = "--survey",
                        .targets = "gate follow",
                        .has_variables = true,
                },
                .run = survey,
        },
        [ACTION_PROVE] = {
                .name = "prove",
                .lane = LANE_HOST,
                .reads = FACTS_PROOF,
                /* A child that hangs in the kernel is a user from then on. */
                .makes_stale = FACTS_USAGE,
                .timeout = NO_TIMEOUT,
                /* Outside our sandbox, as a job would be. */
                .unit = {
                        .name = "proof",
                        .description = "Test of CUDA",
                        .option = "--prove",
                        .targets = PROOF_OF_ALL,
                        .spares_children = true,
                },
                .prepare = prepare_proof,
                .run = run_proof,
        },
        [ACTION_READ_XIDS] = {
                .name = "read-xids",
                .lane = LANE_HOST,
                .timeout = PROBE_TIMEOUT,
                .run = read_xids,
        },
        [ACTION_SYNC_BRIDGE] = {
                .name = "sync-bridge",
                .lane = LANE_HOST,
                .pace = PACE_SLOW,
                .makes_stale = FACTS_USAGE | FACTS_DRIVER,
                .timeout = CHANGE_TIMEOUT,
                .unit = {
                        .name = "bridge",
                        .description = "Sync of the kept NVIDIA driver and its bridge",
                        .option = "--bridge",
                        .targets = "up-* auto-* down down:* discard discard:*",
                        .has_variables = true,
                        .has_exit_status = true,
                },
                .prepare = prepare_sync,
                .run = sync_bridge,
        },
        [ACTION_CARRY_SETTINGS] = {
                .name = "carry-settings",
                .lane = LANE_HOST,
                .makes_stale = FACTS_USAGE | FACTS_DRIVER_IN_VALIDATION,
                .timeout = CHANGE_TIMEOUT,
                .unit = {
                        .name = "settings",
                        .description = "Transfer of the GPUs' settings",
                        .option = "--settings",
                        .targets = SETTINGS_READ " " SETTINGS_READ_WITH_MIG " " SETTINGS_RESTORE " " SETTINGS_SNAPSHOT,
                        .spares_children = true,
                },
                .run = carry_settings,
        },
        [ACTION_HOLD_GPUS] = {
                .name = "hold-gpus",
                .lane = LANE_HOLD,
                .ends_with_state = true,
                .timeout = NO_TIMEOUT,
                .run = hold_gpus,
        },
        [ACTION_RUN_OPERATION] = {
                .name = "run-operation",
                .lane = LANE_HOST,
                .makes_stale = FACTS_USAGE | FACTS_DRIVER,
                .runs_once = true,
                .timeout = CHANGE_TIMEOUT,
                .unit = {
                        .name = "reload",
                        .result = "order",
                        .description = "Repair of the NVIDIA driver",
                        .option = "--operation",
                        .targets = "*",
                        .spares_children = true,
                },
                .specialize = specialize_operation,
                .run = operation_run,
        },

        [ACTION_PROBE_SLURM] = {
                .name = "observe-slurm",
                .lane = LANE_SLURM,
                .pace = PACE_AT_ONCE,
                .reads = FACTS_SLURM,
                .timeout = PROBE_TIMEOUT,
                .prepare = outside_prepare_slurm_probe,
                .run = outside_probe_slurm,
        },
        [ACTION_CALL_SLURM] = {
                .name = "call-slurm",
                .lane = LANE_SLURM,
                .pace = PACE_SHARED_SERVER,
                .makes_stale = FACTS_SLURM,
                .timeout = PROBE_TIMEOUT,
                .run = outside_call_slurm,
        },
        [ACTION_FIND_SLURM_NODE] = {
                .name = "find-slurm-node",
                .lane = LANE_SLURM,
                .timeout = PROBE_TIMEOUT,
                .prepare = outside_prepare_slurm_lookup,
                .run = outside_find_slurm_node,
        },
        [ACTION_WRITE_SLURM_ROLLOUT] = {
                .name = "write-slurm-rollout",
                .lane = LANE_SLURM,
                .pace = PACE_SLOW,
                .makes_stale = FACTS_SLURM,
                .timeout = PROBE_TIMEOUT,
                .prepare = outside_prepare_slurm_rollout,
                .run = outside_write_slurm_rollout,
        },
        [ACTION_CALL_LOCK] = {
                .name = "call-lock",
                .lane = LANE_LOCK,
                .pace = PACE_SHARED_SERVER,
                .timeout = PROBE_TIMEOUT,
                .run = outside_call_lock,
        },

        [ACTION_PATCH_NODE]    = { .name = "patch-node",    .lane = LANE_CLUSTER },
        [ACTION_SET_CONDITION] = { .name = "set-condition", .lane = LANE_CLUSTER },
        [ACTION_EVICT]         = { .name = "evict",         .lane = LANE_CLUSTER },
        [ACTION_TRY_EVICTION]  = { .name = "try-eviction",  .lane = LANE_CLUSTER },
        [ACTION_CLAIM_SLOT]    = { .name = "claim-slot",    .lane = LANE_CLUSTER },
        [ACTION_UPDATE_SLOT]   = { .name = "update-slot",   .lane = LANE_CLUSTER },
        [ACTION_DELETE_SLOT]   = { .name = "delete-slot",   .lane = LANE_CLUSTER },
        [ACTION_COUNT_NODES]   = { .name = "count-nodes",   .lane = LANE_CLUSTER },
        [ACTION_LIST_NODES]    = { .name = "list-nodes",    .lane = LANE_CLUSTER },
        [ACTION_FIND_NODE]     = { .name = "find-node",     .lane = LANE_CLUSTER },
        [ACTION_WRITE_ROLLOUT] = { .name = "write-rollout", .lane = LANE_CLUSTER },
};
/* clang-format on */

ActionInfo action_info(const Work *work) {
        ActionInfo info = action_table[work->type];

        assert(info.name);

        if (info.specialize)
                info.specialize(work, &info);
        return info;
}
