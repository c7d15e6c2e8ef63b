/* A Reply as JSON, on its way from a worker or a transient unit to the daemon. A new fact needs a field here. */

#include "store/reply.h"
#include "base/codec.h"
#include "core/diagnose/proof.h"

#define SELF User
static const Schema user_schema = SCHEMA(
        NUMBER(pid), STRING(comm), STRING(account), STRING(pod_name), ENUM(use, use_names), STRING(path),
        STRING(pod_uid), STRING(container), STRING(machine), STRING(unit), BOOL(slurm), NUMBER(started), STRING(engine),
        STRING(container_name), BOOL(removed_when_stopped), BOOL(always_restarts), BOOL(launched), BOOL(indispensable),
        BOOL(needs_login), ENUM(stop_blocker, stop_blocker_names), STRING(stop_blocker_detail), NUMBER(container_uid),
        STRING(container_owner), STRING(container_unit), STRINGS(podman_options));
#undef SELF

#define SELF LoadedModule
static const Schema loaded_module_schema = SCHEMA(STRING(name), NUMBER(references), STRING(load_blocker));
#undef SELF

#define SELF Unit
static const Schema unit_schema = SCHEMA(STRING(name), ENUM(role, unit_role_names), BOOL(active), BOOL(failed),
                                         BOOL(starting), BOOL(transient), NUMBER(stopped_at), STRINGS(dependants));
#undef SELF

#define SELF Partition
static const Schema partition_schema = SCHEMA(ENUM(kind, partition_kind_names), STRING(name));
#undef SELF

#define SELF Kubelet
static const Schema kubelet_schema = SCHEMA(ENUM(present, answer_names), STRING(kubeconfig));
#undef SELF

#define SELF Usage
static const Schema usage_schema =
        SCHEMA(OBJECTS(users, user_schema), STRINGS(unreadable), OBJECTS(modules, loaded_module_schema),
               OBJECTS(partitions, partition_schema), OBJECTS(units, unit_schema), BOOL(drm_open));
#undef SELF

#define SELF Sibling
static const Schema sibling_schema = SCHEMA(STRING(name), STRING(path), STRING(version), BOOL(loaded));
#undef SELF

#define SELF Build
static const Schema build_schema = SCHEMA(ENUM(builder, builder_names), STRING(name), STRING(missing_headers),
                                          STRING(log), STRING(error), STRING(compiler));
#undef SELF

#define SELF Module
static const Schema module_schema = SCHEMA(
        STRING(release), STRING(path), STRING(version), STRINGS(missing_firmware), ENUM(signature_passes, answer_names),
        STRING(signature_detail), STRING(owner), STRING(hidden_path), STRING(hidden_owner), OBJECT(build, build_schema),
        STRING(certificate), BOOL(open), STRINGS(aliases), STRING(built_for), OBJECTS(siblings, sibling_schema));
#undef SELF

#define SELF Library
static const Schema library_schema = SCHEMA(STRING(path), STRING(version), STRING(hidden));
#undef SELF

#define SELF Support
static const Schema support_schema =
        SCHEMA(NUMBER(first_branch), NUMBER(last_branch), BOOL(needs_open), BOOL(needs_proprietary), STRING(source));
#undef SELF

#define SELF Fabric
static const Schema fabric_schema = SCHEMA(
        BOOL(needs_manager), BOOL(needs_subnet_manager), BOOL(has_manager), BOOL(has_subnet_manager), BOOL(shared),
        BOOL(multi_node), STRING(imex), NUMBER(imex_hosts), STRINGS(imex_versions), ENUM(manager, manager_state_names));
#undef SELF

#define SELF Gpu
static const Schema gpu_schema = SCHEMA(STRING(address), STRING(driver), BOOL(dead), BOOL(excluded), NUMBER(device),
                                        STRING(modalias), STRING(model), OBJECT(listed, support_schema), STRING(module),
                                        STRING(node), BOOL(named_by_smi), BOOL(forbidden));
#undef SELF

#define SELF Stale
static const Schema stale_schema =
        SCHEMA(STRING(path), STRING(detail), BOOL(foreign), BOOL(bridged), BOOL(lacks_file), STRINGS(gone_nodes));
#undef SELF

#define SELF Unreadable
static const Schema unreadable_schema = SCHEMA(STRING(path), STRING(cause), BOOL(essential), BOOL(denied));
#undef SELF

#define SELF Transaction
static const Schema transaction_schema = SCHEMA(STRING(sign), NUMBER(pid));
#undef SELF

#define SELF Upgrade
static const Schema upgrade_schema = SCHEMA(STRING(summary), NUMBER(began), NUMBER(ended));
#undef SELF

#define SELF Change
static const Schema change_schema = SCHEMA(STRING(name), STRING(from), STRING(to));
#undef SELF

#define SELF Pending
static const Schema pending_schema = SCHEMA(
        BOOL(gated), BOOL(current), NUMBER(surveyed), NUMBER(since), OBJECTS(changes, change_schema), STRING(version),
        STRING(revision), BOOL(needs_reboot), BOOL(brings_kernel), STRING(blocker), STRING(choice), NUMBER(ripe_at),
        BOOL(too_young), STRING(no_way_back), STRING(manager), BOOL(needs_person), STRING(refusal));
#undef SELF

#define SELF Saved
static const Schema saved_schema =
        SCHEMA(STRING(version), NUMBER(time), BOOL(needs_reboot), STRING(blocker), STRING(revision));
#undef SELF

#define SELF Spare
static const Schema spare_schema = SCHEMA(STRING(version), STRING(blocker));
#undef SELF

#define SELF Kept
static const Schema kept_schema =
        SCHEMA(STRING(version), STRING(absence), BOOL(has_mig_parted), OBJECTS(spares, spare_schema));
#undef SELF

#define SELF Bridge
static const Schema bridge_schema =
        SCHEMA(STRING(version), NUMBER(since), BOOL(lacks_fabric_manager), BOOL(upgrade_has_begun), BOOL(outdated),
               STRING(request), NUMBER(synced), STRING(failure));
#undef SELF

#define SELF HookRefusal
static const Schema hook_refusal_schema = SCHEMA(STRING(path), STRING(cause), STRING(advice));
#undef SELF

#define SELF Hooks
static const Schema hooks_schema = SCHEMA(STRINGS(phases), STRINGS(declared), OBJECTS(refused, hook_refusal_schema));
#undef SELF

#define SELF Plugin
static const Schema plugin_schema = SCHEMA(STRING(name), NUMBER(gone_since), BOOL(overdue));
#undef SELF

#define SELF Consumers
static const Schema consumers_schema =
        SCHEMA(OBJECTS(plugins, plugin_schema), BOOL(toolkit_lacks_link), BOOL(plugins_lack_link), BOOL(has_x_server),
               BOOL(has_mps), BOOL(vulkan_loads_by_path), BOOL(spec_is_exposed));
#undef SELF

#define SELF DeviceAccess
static const Schema device_access_schema =
        SCHEMA(STRING(engine), STRING(missing_link), BOOL(hook_acts_alone), STRINGS(scopes_at_risk));
#undef SELF

#define SELF Smi
static const Schema smi_schema =
        SCHEMA(STRING(path), STRING(failure), NUMBER(gpus), BOOL(fabric_pending), STRINGS(outside_fabric));
#undef SELF

#define SELF DriverFacts
static const Schema driver_facts_schema = SCHEMA(
        STRING(loaded), OBJECT(disk, module_schema), OBJECT(next, module_schema), STRING(blacklist),
        OBJECTS(libraries, library_schema), OBJECTS(gpus, gpu_schema), BOOL(has_switch), STRING(fabric_manager),
        BOOL(vgpu), STRING(operator_root), BOOL(kubernetes), OBJECTS(device_nodes, stale_schema),
        OBJECTS(cdi_specs, stale_schema), STRING(cdi_spec), BOOL(has_cdi_generator), STRING(initramfs),
        STRING(initramfs_version), OBJECT(transaction, transaction_schema), STRINGS(unfinished_packages),
        STRING(unfinished_fix), OBJECT(upgrade, upgrade_schema), OBJECT(smi, smi_schema),
        OBJECT(pending, pending_schema), ENUM(reboot_required, answer_names), OBJECTS(unreadable, unreadable_schema),
        ENUM(platform, platform_names), STRING(refusal), STRING(uvm_refusal), BOOL(modules_locked),
        BOOL(memory_is_stranded), BOOL(is_being_removed), ENUM(loaded_open, answer_names),
        ENUM(uvm_loaded, answer_names), BOOL(users_can_load), OBJECT(shadow, library_schema), BOOL(lacks_libcuda),
        OBJECT(fabric, fabric_schema), BOOL(has_vgpu_guest_driver), BOOL(confidential), BOOL(persistenced_runs),
        OBJECTS(saved, saved_schema), OBJECT(kept, kept_schema), OBJECT(bridge, bridge_schema), STRING(initramfs_fault),
        STRING(revision), OBJECT(consumers, consumers_schema), STRING(boot_doubt), OBJECTS(rivals, module_schema),
        BOOL(lacks_nvml), STRING(nvml_user), OBJECTS(cdi_gaps, stale_schema),
        OBJECT(device_access, device_access_schema));
#undef SELF

#define SELF SlurmNode
static const Schema slurm_node_schema =
        SCHEMA(STRING(name), STRING(reason), BOOL(drained), BOOL(down), BOOL(invalid), BOOL(gpus_allocated),
               NUMBER(slurmd_started), BOOL(reboot_is_due), BOOL(power_down_is_due), NUMBER(last_busy));
#undef SELF

#define SELF SlurmPower
static const Schema slurm_power_schema = SCHEMA(BOOL(saves), NUMBER(idle_time), BOOL(is_excluded), BOOL(can_exclude));
#undef SELF

#define SELF SlurmJob
static const Schema slurm_job_schema = SCHEMA(STRING(id), STRING(user), STRING(time_limit), NUMBER(ends),
                                              BOOL(asked_for_gpu), BOOL(can_requeue), BOOL(completing), STRINGS(pids));
#undef SELF

#define SELF Reservation
static const Schema reservation_schema = SCHEMA(STRING(name), STRING(node));
#undef SELF

#define SELF SlurmFacts
static const Schema slurm_schema = SCHEMA(
        STRING(error), BOOL(lacks_slurmd), OBJECT(node, slurm_node_schema), OBJECT(power, slurm_power_schema),
        OBJECTS(jobs, slurm_job_schema), OBJECTS(reservations, reservation_schema), OBJECT(rollout, rollout_schema),
        STRING_AS("rollout_revision", rollout.revision), STRING_AS("rollout_damage", rollout.damage),
        NUMBER_AS("rollout_capacity", rollout.capacity), STRING(pause), STRING(expedited));
#undef SELF

#define SELF Reply
static const Schema reply_schema =
        SCHEMA(ENUM(status, status_names), STRING(detail), OBJECT(driver, driver_facts_schema),
               OBJECT(usage, usage_schema), OBJECTS(proof, gpu_proof_schema), OBJECT(kubelet, kubelet_schema),
               OBJECT(hooks, hooks_schema), BOOL(has_slurmd), OBJECT(slurm, slurm_schema));
#undef SELF

const char *reply_format(Arena *arena, const Reply *reply) {
        _cleanup_json_ Json *json = codec_encode(&reply_schema, reply);

        return arena_strdup(arena, json_format(json, false));
}

int reply_parse(Arena *arena, const char *text, Reply *ret, Error *error) {
        _cleanup_json_ Json *json = NULL;
        Reply reply = {};

        int r = json_parse((Bytes){ text, strlen(text) }, &json, error);
        if (r < 0)
                return r;

        r = codec_decode(arena, &reply_schema, json, &reply, error);
        if (r < 0)
                return r;
        if (!json_member(json, "status") || reply.status == STATUS_RUNNING)
                return fail(error, -EBADMSG, "it has no status");

        *ret = reply;
        return 0;
}
