#include <errno.h>

#include "base/private.h"
#include "core/plan/blocker.h"

#define DETAILS_ADVICE "For the details, on that host: `sudo lockstepctl status`."
#define JOB_ADVICE \
        { "The repair goes on once it ends. " WAIT_LIMIT_ADVICE, "To evict it now", "--evict-jobs" }

/* clang-format off */
static const BlockerTraits traits[_BLOCKER_TYPE_MAX] = {
        [BLOCKER_REPAIR_FAILED] = {
                .code = "repair-failed",
                .needs_person = true,
                .beyond_plan = true,
                .advice.text = "Fix the cause, then run: `lockstepctl retry`. To give the host back as it is: `lockstepctl cancel`.",
        },
        [BLOCKER_PAUSED] = {
                .code = "paused",
                .beyond_plan = true,
                .advice.text = "To go on: `lockstepctl resume`.",
        },
        [BLOCKER_ATTEMPTS_SPENT] = {
                .code = "attempts-spent",
                .needs_person = true,
                .beyond_plan = true,
                .advice.text = "To try again: `lockstepctl retry`.",
        },
        [BLOCKER_BACK_OFF] = {
                .code = "back-off",
                .beyond_plan = true,
                .advice.text = "It will be tried again.",
                .advice.repair_purpose = "To try at once",
        },
        [BLOCKER_RECORD_UNSAVED] = {
                .code = "record-unsaved",
                .is_fault = true,
                .beyond_plan = true,
                .advice.text = "Nothing is changed until it can be saved.",
        },
        [BLOCKER_HOOK_WAITING] = {
                .code = "hook-waiting",
                .beyond_plan = true,
                .advice.text = "The hooks are run again until they pass.",
        },
        [BLOCKER_NO_SLOT] = {
                .code = "no-slot",
                .beyond_plan = true,
                .advice.text = "To see who holds the slots: `lockstepctl fleet`.",
        },
        [BLOCKER_FLEET_HALTED] = {
                .code = "fleet-halted",
                .needs_person = true,
                .beyond_plan = true,
        },
        [BLOCKER_HOLDS_UP_FLEET] = {
                .code = "holds-up-fleet",
                .needs_person = true,
                .beyond_plan = true,
                .advice.text = "Ask the job's owner, or limit such waits with WaitForJobs=.",
        },

        [BLOCKER_CONFIGURATION] = {
                .code = "configuration",
                .needs_person = true,
                .forbids_relief = true,
                .only_before_attempt = true,
                .advice.text = "No repair starts until that is fixed.",
        },
        [BLOCKER_HOOK_REFUSED] = {
                .code = "hook-refused",
                .needs_person = true,
                .only_before_attempt = true,
        },
        [BLOCKER_WINDOW] = {
                .code = "window",
                .forbids_relief = true,
                .duration = LASTS_LONG,
                .ends_with_event = true,
                .forbids_reboot = true,
                .advice.repair_purpose = "To begin at once",
                .advice.repair_options = "--now",
        },
        [BLOCKER_BLACKOUT] = {
                .code = "window",
                .forbids_relief = true,
                .duration = LASTS_LONG,
                .ends_with_event = true,
                .forbids_reboot = true,
                .advice.repair_purpose = "To begin in spite of it",
                .advice.repair_options = "--now",
        },

        [BLOCKER_DRIVER_UNKNOWN] = {
                .code = "driver-unknown",
                .is_fault = true,
                .forbids_relief = true,
                .forbids_reboot = true,
        },
        [BLOCKER_DRIVER_NOT_LOADABLE] = {
                .code = "driver-not-loadable",
                .needs_person = true,
                .duration = LASTS_LONG,
                .forbids_reboot = true,
        },
        [BLOCKER_DRIVER_REJECTED] = {
                .code = "driver-rejected",
                .needs_person = true,
                .beyond_plan = true,
        },
        [BLOCKER_MODULE_REMOVED] = {
                .code = "module-removed",
                .needs_person = true,
                .beyond_plan = true,
                .advice.repair_purpose = "It stays unloaded until you ask for it",
        },
        [BLOCKER_UPGRADE_NOT_READY] = {
                .code = "upgrade-not-ready",
                .ends_with_event = true,
                .advice.text = "It is checked again when the packages or their lists change.",
        },
        [BLOCKER_ROLLBACK_NOT_READY] = {
                .code = "rollback-not-ready",
                .needs_person = true,
                .duration = LASTS_LONG,
                .advice.text = "Install a driver that works by hand, or give up the rollback: `lockstepctl cancel`.",
        },
        [BLOCKER_REBOOT_NEEDED] = {
                .code = "reboot-needed",
                .needs_person = true,
                .duration = LASTS_LONG,
                .ends_with_event = true,
                .forbids_reboot = true,
                .advice.text = "Reboot=when-needed always allows that.",
                .advice.repair_purpose = "To allow it once",
                .advice.repair_options = "--reboot",
        },
        [BLOCKER_REBOOT_SPENT] = {
                .code = "reboot-spent",
                .needs_person = true,
                .duration = LASTS_LONG,
                .ends_with_event = true,
                .forbids_reboot = true,
                .advice.repair_purpose = "To allow another",
                .advice.repair_options = "--reboot",
        },
        [BLOCKER_CDI_GENERATOR_MISSING] = {
                .code = "cdi-generator-missing",
                .needs_person = true,
                .advice.text = "Install nvidia-container-toolkit-base, or remove the file.",
        },
        [BLOCKER_NVLINK_DOMAIN] = {
                .code = "nvlink-domain",
                .needs_person = true,
                .only_before_attempt = true,
                .ends_with_event = true,
                .advice.text = "To upgrade the domain, keep jobs off all of its hosts, then set SplitDomains=yes in [Fleet] for them.",
        },

        [BLOCKER_PROCESS] = {
                .code = "process",
                .summary = "A process uses the driver.",
        },
        [BLOCKER_USERS_UNKNOWN] = {
                .code = "users-unknown",
                .is_fault = true,
                .forbids_relief = true,
                .advice.text = "It takes root to see them all.",
        },
        [BLOCKER_DEPENDENT_UNIT] = {
                .code = "dependent-unit",
                .needs_person = true,
        },
        [BLOCKER_SLURM] = {
                .code = "slurm",
                .needs_person = true,
                .advice.text = "Set Enabled=auto in [Slurm]; or drain the node in Slurm, then stop slurmd.",
        },
        [BLOCKER_SLURM_UNREADABLE] = {
                .code = "slurm-unreadable",
                .is_fault = true,
                .duration = LASTS_BRIEFLY,
                .advice.text = "The repair goes on once Slurm answers.",
        },
        [BLOCKER_SLURM_JOB] = {
                .code = "slurm-job",
                .summary = "A job of Slurm is in the way.",
                .is_job = true,
                .ends_in_drain = true,
        },
        [BLOCKER_SLURM_SHUTDOWN] = {
                .code = "slurm-shutdown",
                .is_job = true,
                .ends_in_drain = true,
        },
        [BLOCKER_SLURM_POWER_SAVING] = {
                .code = "slurm-power-saving",
                .needs_person = true,
                .only_before_attempt = true,
                .advice.text = "Add the node to SuspendExcNodes= in slurm.conf, or from Slurm 23.02 set "
                               "SuspendExcStates=DRAIN.",
        },
        [BLOCKER_LOCK_TAKEN] = {
                .code = "lock-taken",
                .beyond_plan = true,
                .advice.text = "The repair goes on once a holder frees it. A host that has failed or rolled back keeps it until a person acts there.",
        },
        [BLOCKER_LOCK_FAILING] = {
                .code = "lock-failing",
                .is_fault = true,
                .beyond_plan = true,
                .advice.text = "Check the server, and LockURL= and Pool=. The repair goes on once it grants the lock.",
        },
        [BLOCKER_GPU_PARTITIONED] = {
                .code = "gpu-partitioned",
                .needs_person = true,
                .advice.text = "Add a hook that makes it again in the phase \"loaded\", or remove it for the repair.",
        },
        [BLOCKER_MODULE_PINNED] = {
                .code = "module-pinned",
                .is_fault = true,
                .advice.text = "A framebuffer console or another driver may hold it. Reboot=when-needed reboots in such a case.",
                .advice.repair_purpose = "To reboot once",
                .advice.repair_options = "--reboot",
        },
        [BLOCKER_MODULE_NOT_RELOADABLE] = {
                .code = "module-not-reloadable",
                .needs_person = true,
        },

        [BLOCKER_CLUSTER_UNREADABLE] = {
                .code = "cluster-unreadable",
                .is_fault = true,
                .forbids_relief = true,
                .duration = LASTS_BRIEFLY,
                .advice.text = "The repair goes on once the cluster can be read.",
        },
        [BLOCKER_NODE_NOT_REGISTERED] = {
                .code = "node-not-registered",
                .is_fault = true,
                .forbids_relief = true,
                .advice.text = "If the Node has another name, set NodeName=.",
        },
        [BLOCKER_NOT_ENROLLED] = {
                .code = "not-enrolled",
                .needs_person = true,
                .forbids_relief = true,
                .advice.text = "As its administrator, run: `lockstepctl manifest | kubectl apply -f -`.",
        },
        [BLOCKER_NODE_REMOVAL] = {
                .code = "node-removal",
                .duration = LASTS_LONG,
                .ends_with_event = true,
                .advice.text = "The repair goes on if the node stays after all.",
        },
        [BLOCKER_FLEET_PAUSED] = {
                .code = "fleet-paused",
                .needs_person = true,
                .forbids_relief = true,
                .only_before_attempt = true,
                .advice.text = "To go on: `lockstepctl fleet resume`.",
        },
        [BLOCKER_ROLLOUT_DAMAGED] = {
                .code = "rollout-damaged",
                .needs_person = true,
                .ends_with_event = true,
        },
        [BLOCKER_ROLLOUT_FULL] = {
                .code = "rollout-full",
                .needs_person = true,
                .only_before_attempt = true,
                .ends_with_event = true,
        },
        [BLOCKER_POOL_ORDER] = {
                .code = "pool-order",
                .only_before_attempt = true,
                .ends_with_event = true,
                .advice.text = "To see how far they are: `lockstepctl fleet`.",
        },
        [BLOCKER_POOL_STALLED] = {
                .code = "pool-stalled",
                .needs_person = true,
                .only_before_attempt = true,
                .ends_with_event = true,
        },
        [BLOCKER_CANARIES] = {
                .code = "canaries",
                .beyond_plan = true,
                .only_before_attempt = true,
                .ends_with_event = true,
                .advice.text = "To see how far they are: `lockstepctl fleet`.",
        },
        [BLOCKER_CANARY_SILENT] = {
                .code = "canary-silent",
                .needs_person = true,
                .only_before_attempt = true,
                .ends_with_event = true,
        },
        [BLOCKER_HOLD] = {
                .code = "hold",
                .needs_person = true,
                .beyond_plan = true,
                .forbids_relief = true,
        },
        [BLOCKER_OPERATOR_SKIP] = {
                .code = "operator-skip",
                .needs_person = true,
                .forbids_relief = true,
        },
        [BLOCKER_KURED] = {
                .code = "kured",
                .advice.text = "The repair goes on once kured is done.",
        },
        [BLOCKER_MIG_MANAGER_BUSY] = {
                .code = "mig-manager-busy",
                .is_fault = true,
                .advice.text = "The repair goes on once it is done.",
        },

        [BLOCKER_RUNNING_JOB] = {
                .code = "running-job",
                .is_job = true,
                .advice = JOB_ADVICE,
        },
        [BLOCKER_SLINKY_JOB] = {
                .code = "slinky-job",
                .is_job = true,
                .needs_closed_host = true,
                .ends_in_drain = true,
                .advice.text = "Slinky starts no new job on a cordoned node.",
                .advice.repair_purpose = "To end the jobs now",
                .advice.repair_options = "--disable-eviction",
        },
        [BLOCKER_MARKED_POD] = {
                .code = "marked-pod",
                .is_job = true,
                .advice = JOB_ADVICE,
        },
        [BLOCKER_ENDLESS_POD] = {
                .code = "endless-pod",
                .needs_person = true,
                .advice.text = "To evict such pods, set EvictPods= to a label selector for them.",
                .advice.repair_purpose = "To evict it once",
                .advice.repair_options = "--evict-jobs",
        },
        [BLOCKER_TERMINATING_POD] = {
                .code = "terminating-pod",
                .is_fault = true,
                .advice.text = "The repair goes on once it has ended. The kubelet's log says why it has not.",
        },
        [BLOCKER_STATIC_POD] = {
                .code = "static-pod",
                .needs_person = true,
                .advice.text = "Move its file out of the kubelet's manifests folder for the repair.",
        },
        [BLOCKER_BARE_POD] = {
                .code = "bare-pod",
                .needs_person = true,
                .advice.text = "EvictBarePods=yes always evicts such pods.",
                .advice.repair_purpose = "To evict it once",
                .advice.repair_options = "--evict-bare-pods",
        },
        [BLOCKER_EMPTYDIR_DATA] = {
                .code = "emptydir-data",
                .needs_person = true,
                .advice.text = "DeleteEmptyDirData=yes always evicts such pods.",
                .advice.repair_purpose = "To evict it once",
                .advice.repair_options = "--delete-emptydir-data",
        },
        [BLOCKER_DISRUPTION_BUDGET] = {
                .code = "disruption-budget",
                .advice.repair_purpose = "Make room in the budget, or bypass it once",
                .advice.repair_options = "--disable-eviction",
        },
        [BLOCKER_EVICTION_REFUSED] = {
                .code = "eviction-refused",
                .is_fault = true,
                .advice.text = "The repair goes on once that is allowed.",
                .advice.repair_purpose = "To delete the pod instead",
                .advice.repair_options = "--disable-eviction",
        },
        [BLOCKER_ENDED_POD] = {
                .code = "ended-pod",
                .is_fault = true,
                .summary = "A process of a pod that has ended uses the driver.",
                .duration = LASTS_BRIEFLY,
                .advice.text = "The repair goes on once it exits.",
        },
};
/* clang-format on */

const BlockerTraits *blocker_type_traits(BlockerType type) {
        assert(type < _BLOCKER_TYPE_MAX);
        assert(traits[type].code);

        return traits + type;
}

int blocker_type_from_code(const char *code) {
        for (BlockerType type = 0; type < _BLOCKER_TYPE_MAX; type++)
                if (streq(traits[type].code, code))
                        return (int) type;
        return -EINVAL;
}

Blocker blocker_make(BlockerType type, const char *object, const char *message) {
        return (Blocker){
                .type = type,
                .code = blocker_type_traits(type)->code,
                .object = object,
                .message = message,
                .advice = blocker_type_traits(type)->advice,
                .needs_person = blocker_type_traits(type)->needs_person,
        };
}

bool blocker_is_failure(const Blocker *blocker) {
        /* By its code, since one that was read from the bus has no type. */
        return streq(blocker->code, traits[BLOCKER_REPAIR_FAILED].code);
}

Blocker *blockers_add(Arena *arena, Blockers *blockers, Blocker blocker) {
        FOREACH(other, *blockers)
                if (other->type == blocker.type && streq(other->object, blocker.object))
                        return other;

        APPEND(arena, *blockers, blocker);
        return &blockers->items[blockers->n - 1];
}

Strings blockers_codes(Arena *arena, Blockers blockers) {
        Strings codes = {};

        FOREACH(blocker, blockers)
                strings_add(arena, &codes, blocker->code);
        return codes;
}

Advice blocker_explain(Arena *arena, const Blocker *blocker) {
        return advice_after(arena, blocker->message, blocker->advice);
}

Blocker blocker_for_anybody(const Blocker *blocker) {
        const char *summary = blocker_traits(blocker)->summary;
        if (!summary)
                return *blocker;

        Blocker kind = blocker_make(blocker->type, "host", summary);
        kind.advice = ADVICE(DETAILS_ADVICE);
        kind.needs_person = blocker->needs_person;
        return kind;
}

const char *blocker_quote(Arena *arena, const Blocker *blocker, const char *text) {
        if (!blocker_traits(blocker)->summary)
                return text;

        Blocker kind = blocker_for_anybody(blocker);
        return text_private(arena, blocker_explain(arena, &kind).text, text);
}

Advice blocker_explain_quoting(Arena *arena, const Blocker *blocker) {
        Advice advice = blocker_explain(arena, blocker);

        advice.text = blocker_quote(arena, blocker, advice.text);
        return advice;
}
