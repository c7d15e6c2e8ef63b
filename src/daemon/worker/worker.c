#include "daemon/worker/worker.h"
#include "core/repair/record.h"
#include "daemon/worker/outside.h"
#include "daemon/worker/transient.h"
#include "host/driver/xid.h"
#include "host/processes.h"
#include "host/users/containers.h"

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

static Reply run_operation(Arena *arena, const char *id, Strings arguments) {
        Transient transient = {
                .unit = OPERATION_UNIT,
                .description = "Repair of the NVIDIA driver by gpu-lockstep",
                .option = "--order",
                .argument = id,
                .spares_children = true,
        };

        if (strings_contain(arguments, name_of(&operation_names, OPERATION_UPGRADE))) {
                transient.unit = "gpu-lockstep-upgrade.service";
                transient.description = "Upgrade of the NVIDIA driver by gpu-lockstep";
        } else if (strings_contain(arguments, name_of(&operation_names, OPERATION_ROLLBACK))) {
                transient.unit = "gpu-lockstep-rollback.service";
                transient.description = "Rollback of the NVIDIA driver by gpu-lockstep";
        } else if (strings_contain(arguments, name_of(&operation_names, OPERATION_BUILD))) {
                transient.unit = "gpu-lockstep-build.service";
                transient.description = "Build of the NVIDIA driver's module by gpu-lockstep";
        }

        return transient_run(arena, "order", &transient, /* once= */ true, STATUS_UNKNOWN);
}

static Reply run_hooks(Arena *arena, const char *phase, Strings variables) {
        const Transient transient = {
                .unit = arena_printf(arena, "gpu-lockstep-%s-hooks.service", phase),
                .description = arena_printf(arena, "The %s hooks of gpu-lockstep", phase),
                .option = "--hooks",
                .argument = phase,
                .environment = variables,
        };

        return transient_run(arena, arena_printf(arena, "%s-hooks", phase), &transient, /* once= */ false,
                             STATUS_FAILED);
}

static Reply survey(Arena *arena, const char *upgrades, Strings variables) {
        const Transient transient = {
                .unit = "gpu-lockstep-survey.service",
                .description = "Survey of the NVIDIA driver's packages by gpu-lockstep",
                .option = "--survey",
                .argument = upgrades,
                .environment = variables,
        };

        return transient_run(arena, "survey", &transient, /* once= */ false, STATUS_FAILED);
}

/* Outside our sandbox, as a job would be. */
static Reply run_proof(Arena *arena) {
        const Transient transient = {
                .unit = "gpu-lockstep-proof.service",
                .description = "Test of CUDA by gpu-lockstep",
                .option = "--prove",
                .argument = PROOF_OF_ALL,
                .spares_children = true,
        };

        return transient_run(arena, "proof", &transient, /* once= */ false, STATUS_FAILED);
}

static Reply sync_bridge(Arena *arena, const char *order) {
        const Transient transient = {
                .unit = "gpu-lockstep-bridge.service",
                .description = "Upkeep of the kept NVIDIA driver and its bridge by gpu-lockstep",
                .option = "--bridge",
                .argument = order,
        };

        return transient_run(arena, "bridge", &transient, /* once= */ false, STATUS_FAILED);
}

static Reply carry_settings(Arena *arena, const char *what) {
        const Transient transient = {
                .unit = "gpu-lockstep-settings.service",
                .description = "Transfer of the GPUs' settings by gpu-lockstep",
                .option = "--settings",
                .argument = what,
                .spares_children = true,
        };

        return transient_run(arena, "settings", &transient, /* once= */ false, STATUS_FAILED);
}

static Reply read_xids(Arena *arena, const char *uptime) {
        const char *line;
        Error error;
        usec_t since;

        int r = parse_number(uptime, &since);
        if (r < 0)
                return (Reply){ .status = STATUS_FAILED, .detail = "the worker was given no uptime" };

        r = xid_find(arena, since, &line, &error);
        if (r < 0)
                return (Reply){ .status = STATUS_FAILED, .detail = arena_strdup(arena, error.message) };
        return (Reply){ .status = line ? STATUS_REFUSED : STATUS_DONE, .detail = line };
}

Reply work(Arena *arena, ActionType type, const char *target, Strings arguments) {
        Error error;
        int r;

        switch (type) {
        case ACTION_PROBE_DRIVER:
        case ACTION_PROBE_USAGE:
                return work_probe(&(Root){ .arena = arena }, type, target, arguments);
        case ACTION_PROBE_SLURM:
        case ACTION_CALL_SLURM:
        case ACTION_CALL_LOCK:
                return work_outside(&(Root){ .arena = arena }, type, target, arguments);
        case ACTION_RUN_OPERATION:
                return run_operation(arena, target, arguments);
        case ACTION_RUN_HOOKS:
                return run_hooks(arena, target, arguments);
        case ACTION_SURVEY:
                return survey(arena, target, arguments);
        case ACTION_READ_XIDS:
                return read_xids(arena, target);
        case ACTION_SYNC_BRIDGE:
                return sync_bridge(arena, target);
        case ACTION_CARRY_SETTINGS:
                return carry_settings(arena, target);
        case ACTION_PROVE:
                return run_proof(arena);
        case ACTION_STOP_CONTAINER:
                r = container_set_running(target, arguments, false, &error);
                break;
        case ACTION_START_CONTAINER:
                r = start(&of_containers, target, arguments, &error);
                break;
        case ACTION_START_UNIT:
                if (strings_contain(arguments, START_AGAIN))
                        r = systemd_restart(target, &error);
                else
                        r = start(&of_units, target, arguments, &error);
                break;
        case ACTION_END_PROCESS:
                r = process_terminate(target, &error);
                break;
        default:
                r = systemd_set_active(target, false, &error);
        }
        if (r < 0)
                return (Reply){ .status = STATUS_FAILED, .detail = arena_strdup(arena, error.message) };
        return (Reply){ .status = STATUS_DONE };
}
