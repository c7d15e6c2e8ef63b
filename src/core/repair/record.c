#include "core/repair/record.h"

DEFINE_NAMES(state_names, "idle", "waiting", "draining", "quiescing", "upgrading", "reloading", "rebooting",
             "validating", "restoring", "failed");
DEFINE_NAMES(result_names, "none", "repaired", "not-needed", "not-possible", "backed-out", "cancelled", "failed",
             "rolled-back");
DEFINE_NAMES(stage_names, "untouched", "disturbed", "committed");
DEFINE_NAMES(undo_kind_names, "cordon", "annotation", "label", "service", "unit", "daemon-set", "pod", "container",
             "hooks");
DEFINE_NAMES(operation_names, "none", "refresh", "load", "reload", "reboot", "initramfs", "upgrade", "build",
             "rollback");

/* clang-format off */
DEFINE_NAMES(step_names,
        [STEP_CHECK_HOST] = "check-host",
        [STEP_CLOSE] = "close",
        [STEP_CHECK_PLAN] = "check-plan",
        [STEP_DRAIN] = "drain",
        [STEP_AWAIT_BLOCKERS] = "await-blockers",
        [STEP_EVACUATE] = "evacuate",
        [STEP_PAUSE_AGENTS] = "pause-agents",
        [STEP_STOP_CONTAINERS] = "stop-containers",
        [STEP_END_PROCESSES] = "end-processes",
        [STEP_STOP_WORKLOADS] = "stop-workloads",
        [STEP_TAKE_BASELINE] = "take-baseline",
        [STEP_READ_SETTINGS] = "read-settings",
        [STEP_STOP_UNITS] = "stop-units",
        [STEP_PIN_SLOT] = "pin-slot",
        [STEP_INSTALL] = "install",
        [STEP_ROLL_BACK] = "roll-back",
        [STEP_CONFIRM_INSTALL] = "confirm-install",
        [STEP_REBUILD_INITRAMFS] = "rebuild-initramfs",
        [STEP_EVICT_AGENTS] = "evict-agents",
        [STEP_RELOAD] = "reload",
        [STEP_REBOOT] = "reboot",
        [STEP_LOAD] = "load",
        [STEP_REFRESH] = "refresh",
        [STEP_INSTALL_LIVE] = "install-live",
        [STEP_AWAIT_MODULE] = "await-module",
        [STEP_START_SERVICES] = "start-services",
        [STEP_RESTORE_SETTINGS] = "restore-settings",
        [STEP_LOADED_HOOKS] = "loaded-hooks",
        [STEP_CHECK_DRIVER] = "check-driver",
        [STEP_CHECK_PARTITIONS] = "check-partitions",
        [STEP_PROVE] = "prove",
        [STEP_VALIDATE_HOOKS] = "validate-hooks",
        [STEP_ACCEPT_DRIVER] = "accept-driver",
        [STEP_START_WORKLOADS] = "start-workloads",
        [STEP_REOPEN] = "reopen",
        [STEP_RELEASE_SLOT] = "release-slot",
        [STEP_LIFT_FENCE] = "lift-fence",
        [STEP_FINISH] = "finish");
/* clang-format on */

Record record_after_loss(const char *id, const char *cause, usec_t now) {
        return (Record){
                .state = STATE_FAILED,
                .since = now,
                .repair = { .id = id, .error = cause },
                .attempt = { .id = id, .target = "unknown", .stage = STAGE_COMMITTED, .lost = true },
        };
}

void record_find_slurm(const Record *record, bool has_slurmd, Facts *f) {
        f->in_slurm = record->attempt.slurm.drains || slurm_membership(&f->settings, has_slurmd, &f->hooks);
        f->slurm_node = (SlurmName){ record->slurm.node, or_else(f->settings.slurm_node_name, NULL) };
}
