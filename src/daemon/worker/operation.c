/* An operation changes the driver, or reboots. It runs in a unit of its own, so that no restart of the daemon can cut
 * it in half, and takes all that it needs from the saved record.
 *
 * It takes the package lock and a shutdown inhibitor, and then runs the guard on fresh reads. Up to there it has
 * touched nothing, so whatever stops it gives STATUS_DEFERRED. */

#include <fcntl.h>

#include "base/bus.h"
#include "base/error.h"
#include "base/log.h"
#include "base/paths.h"
#include "base/process.h"
#include "base/text.h"
#include "core/diagnose/bridge.h"
#include "core/diagnose/fitness.h"
#include "core/repair/guard.h"
#include "core/repair/rehearsal.h"
#include "core/repair/steps.h"
#include "core/upgrade/upgrade.h"
#include "daemon/actions.h"
#include "daemon/worker/operation.h"
#include "daemon/worker/outside.h"
#include "daemon/worker/transient.h"
#include "host/bridge/modules.h"
#include "host/bridge/sync.h"
#include "host/driver/build.h"
#include "host/driver/devices.h"
#include "host/driver/initramfs.h"
#include "host/driver/kernel.h"
#include "host/driver/reload.h"
#include "host/driver/smi.h"
#include "host/hooks.h"
#include "host/membership.h"
#include "host/observe.h"
#include "host/packages/transaction.h"
#include "host/upgrade/gate.h"
#include "host/upgrade/way-back.h"
#include "kube/cluster.h"
#include "store/config.h"
#include "store/record-file.h"

#define ERROR_IN_PROGRESS "org.freedesktop.login1.OperationInProgress"
#define ROOT_CHECKS_INHIBITORS UINT64_C(1)

/* Keeps the machine from shutting down while the returned descriptor is open. -ESHUTDOWN if it is going down
 * already. */
static int logind_inhibit_shutdown(const char *why, Error *error) {
        _cleanup_bus_ sd_bus *bus = NULL;
        _cleanup_bus_error_ sd_bus_error failure = SD_BUS_ERROR_NULL;
        _cleanup_message_ sd_bus_message *reply = NULL;
        int fd = -1;

        int r = sd_bus_open_system(&bus);
        if (r >= 0)
                r = sd_bus_call_method(bus, LOGIND_MANAGER, "Inhibit", &failure, &reply, "ssss", "shutdown",
                                       PACKAGE_NAME, why, "block");
        if (r >= 0)
                r = sd_bus_message_read(reply, "h", &fd);
        if (sd_bus_error_has_name(&failure, ERROR_IN_PROGRESS))
                r = -ESHUTDOWN;
        if (r < 0)
                return fail(error, r, "%s", or_else(failure.message, strerror(-r)));

        /* The reply owns the one that came with it. */
        fd = fcntl(fd, F_DUPFD_CLOEXEC, 3);
        if (fd < 0)
                return fail(error, negative_errno(), "%m");
        return fd;
}

/* logind would not name the inhibitor, lets root past root's own, and before version 248 past them all. */
static int check_inhibitors(sd_bus *bus, Error *error) {
        _cleanup_bus_error_ sd_bus_error failure = SD_BUS_ERROR_NULL;
        _cleanup_message_ sd_bus_message *reply = NULL;
        const char *what, *who, *why, *mode;
        uint32_t uid, pid;

        int r = sd_bus_call_method(bus, LOGIND_MANAGER, "ListInhibitors", &failure, &reply, NULL);
        if (r >= 0)
                r = sd_bus_message_enter_container(reply, 'a', "(ssssuu)");
        while (r >= 0 && (r = sd_bus_message_read(reply, "(ssssuu)", &what, &who, &why, &mode, &uid, &pid)) > 0)
                if (strstr(what, "shutdown") && startswith(mode, "block"))
                        return fail(error, -EBUSY, "%s (PID %u) inhibits a shutdown: %s", who, pid, why);

        if (r < 0)
                return fail(error, -EIO, "cannot ask logind for inhibitors: %s",
                            or_else(failure.message, strerror(-r)));
        return 0;
}

/* -EBUSY if an inhibitor is in the way, and -ESHUTDOWN if the machine is going down already. */
static int logind_reboot(Error *error) {
        _cleanup_bus_ sd_bus *bus = NULL;
        _cleanup_bus_error_ sd_bus_error failure = SD_BUS_ERROR_NULL;

        int r = sd_bus_open_system(&bus);
        if (r < 0)
                return fail(error, r, "cannot connect to the system bus: %s", strerror(-r));

        r = check_inhibitors(bus, error);
        if (r < 0)
                return r;

        r = sd_bus_call_method(bus, LOGIND_MANAGER, "RebootWithFlags", &failure, NULL, "t", ROOT_CHECKS_INHIBITORS);
        if (sd_bus_error_has_name(&failure, SD_BUS_ERROR_UNKNOWN_METHOD)) {
                sd_bus_error_free(&failure);
                r = sd_bus_call_method(bus, LOGIND_MANAGER, "Reboot", &failure, NULL, "b", false);
        }

        if (sd_bus_error_has_name(&failure, ERROR_IN_PROGRESS))
                r = -ESHUTDOWN;
        if (r < 0)
                return fail(error, r, "logind does not reboot: %s", or_else(failure.message, strerror(-r)));
        return 0;
}

/* The slowest reads come first and the users last, which leaves them the least time to change. */
static const char *run_guard(Arena *arena, const Record *record, DriverFacts *ret_driver) {
        /* The disk may have damaged the module since the probe read it. */
        const Root *root = &(Root){ .arena = arena, .cache = CACHE_IGNORE };
        _cleanup_(cluster_freep) Cluster *cluster = NULL;
        Layers layers = config_read(root, configuration_directory());
        Kubelet kubelet = kubelet_find(root);
        Facts facts = { .settings = config_merge(arena, NULL, layers),
                        .driver = ret_driver,
                        .boot_id = kernel_boot_id(root) };

        *ret_driver = observe_driver_files(root);
        /* The attempt has stopped it. */
        ret_driver->fabric.manager = MANAGER_UNKNOWN;
        if (record->attempt.operation.type == OPERATION_REBOOT && record->reboot_was_required)
                ret_driver->reboot_required = observe_reboot_request(root);

        Diagnosis diagnosis = diagnose(arena, ret_driver);
        facts.diagnosis = &diagnosis;
        facts.in_cluster = cluster_membership(&facts.settings, &kubelet);
        if (!guard_needs_all_facts(&record->attempt))
                return guard_blocker(arena, &facts, record);

        if (record->attempt.fleet.node.uid || facts.in_cluster == ANSWER_YES) {
                cluster = cluster_read(&(ClusterAccess){
                        { .path = or_else(facts.settings.kubeconfig, kubelet.kubeconfig) }, facts.settings.node_name });
                facts.cluster = cluster_facts(cluster, arena);
                facts.settings = config_merge(arena, &facts.cluster, layers);
        }

        SlurmFacts slurm;
        facts.hooks = hooks_find(root, configuration_directory());
        fleet_find_slurm(&record->fleet, &record->attempt.fleet, slurmd_find(root).present, &facts);
        if (facts.in_slurm) {
                slurm = outside_read_slurm(root, facts.slurm_node);
                facts.slurm = &slurm;
        }

        Usage usage = observe_usage(root, (Strings){});
        facts.usage = &usage;
        facts.now = clock_now(CLOCK_REALTIME);
        facts.zone = zone_read(arena, facts.settings.time_zone, facts.now);
        return arena_strdup(arena, guard_blocker(arena, &facts, record));
}

static Reply rebuild_initramfs(Arena *arena, const DriverFacts *driver) {
        Error error;

        if (initramfs_is_stale(driver) && initramfs_rebuild(driver->next.release, driver->initramfs, &error) < 0)
                return reply_of(arena, STATUS_REFUSED, &error);
        return (Reply){ .status = STATUS_DONE };
}

/* A program on the host would load these on demand, but a container's runtime does not. The next probe shows a failure.
 */
static void load_modules_of_nodes(const DriverFacts *driver) {
        FOREACH(spec, driver->cdi_specs)
                FOREACH(node, spec->gone_nodes)
                        if (!spec->foreign && device_node_module(*node))
                                module_load(device_node_module(*node), &(Error){});
}

static Reply refresh(Arena *arena, const Record *record, const DriverFacts *driver) {
        Error error;

        if (uvm_is_unreachable(driver) && program_run(ARGV("modprobe", "nvidia_uvm"), USEC_PER_MINUTE, &error) < 0)
                return reply_of(arena, STATUS_REFUSED, &error);

        /* Nodes first: a CDI spec is made from them. */
        load_modules_of_nodes(driver);
        if (devices_refresh(&error) < 0)
                return reply_of(arena, STATUS_REFUSED, &error);

        /* A spec lists the MIG instances, which cannot be made before the nodes are right. */
        bool lacks_instances = record->attempt.partitions > 0 && step_is_ahead(&record->attempt, STEP_LOADED_HOOKS);
        if (driver->cdi_specs.n > 0 && !lacks_instances && bridge_regenerate_specs(&error) < 0)
                return reply_of(arena, STATUS_REFUSED, &error);

        /* That takes minutes, so a drained node does not wait for it: it gets a refresh of its own afterwards. */
        if (record->attempt.remedy == REMEDY_REFRESH)
                return rebuild_initramfs(arena, driver);
        return (Reply){ .status = STATUS_DONE };
}

static Reply go_back(Arena *arena, const Record *record, DriverFacts *driver, const char *version) {
        const Probe *p = &(Probe){ &(Root){ .arena = arena }, arena, driver };
        Strings modules = {};
        Error error;

        strings_extend(arena, &modules, record->attempt.modules);

        log_info("Loading the kept driver %s.", version);
        int r = bridge_go_back(p, version, &modules, &error);
        if (r < 0) {
                error_format(&error, "Cannot go back to the kept driver %s: %s", version, error.message);
                return reply_of(arena, r == -EBUSY ? STATUS_REFUSED : STATUS_FAILED, &error);
        }

        if (devices_refresh(&error) < 0)
                log_warning("Leaving the device nodes to validation: %s.", error.message);
        return (Reply){ .status = STATUS_DONE };
}

static Reply load(Arena *arena, const Record *record, DriverFacts *driver) {
        const Probe *p = &(Probe){ &(Root){ .arena = arena }, arena, driver };
        Strings modules = {};
        Error error;

        strings_extend(arena, &modules, record->attempt.modules);

        if (record->attempt.operation.type == OPERATION_RELOAD) {
                log_info("Unloading driver %s.", driver->loaded);

                int r = bridge_unload_modules(p, &modules, &error);
                if (r < 0) {
                        error_format(&error, "Cannot unload driver %s: %s", driver->loaded, error.message);
                        return reply_of(arena, r == -EBUSY ? STATUS_REFUSED : STATUS_FAILED, &error);
                }
        }

        log_info("Loading driver %s.", driver->disk.version);
        if (modules_load(modules, &error) < 0) {
                error_format(&error, "Cannot load driver %s: %s", driver->disk.version, error.message);
                return reply_of(arena, remedy_disturbs(record->attempt.remedy) ? STATUS_FAILED : STATUS_REFUSED,
                                &error);
        }

        /* CUDA needs it, and a container cannot load it. A driver that comes without one is fine too. */
        bool wants_uvm = modules.n == 0 && !driver->vgpu;
        if (wants_uvm && program_run(ARGV("modprobe", "nvidia_uvm"), USEC_PER_MINUTE, &error) < 0)
                log_warning("Going on without nvidia-uvm: %s.", error.message);

        if (devices_refresh(&error) < 0)
                log_warning("Leaving the device nodes to validation: %s.", error.message);
        return (Reply){ .status = STATUS_DONE };
}

/* CUDA is not tried, since Fabric Manager is stopped. */
static Reply try_kept(Arena *arena, const Record *record, DriverFacts *driver) {
        const Probe *p = &(Probe){ &(Root){ .arena = arena }, arena, driver };
        Exit exit;

        Reply reply = go_back(arena, record, driver, record->attempt.target);
        if (reply.status != STATUS_DONE || smi_list_gpus(p, BRIDGE_SMI, &exit) < 0 || exit.status == 0)
                return reply;

        return (Reply){ .status = STATUS_FAILED,
                        .detail = arena_printf(arena, "The kept driver loads, but its nvidia-smi %s",
                                               exit_describe(arena, &exit)) };
}

static Reply rehearse(Arena *arena, const Record *record, DriverFacts *driver) {
        if (step_is_current(&record->attempt, STEP_TRY_KEPT))
                return try_kept(arena, record, driver);

        /* A rehearsal must not cost the host its driver. */
        Reply reply = load(arena, record, driver);
        if (reply.status == STATUS_FAILED && !module_is_loaded("nvidia")) {
                Reply kept = go_back(arena, record, driver, record->attempt.target);

                reply.detail = arena_printf(arena, "%s. %s", reply.detail,
                                            or_else(kept.detail, "The kept modules run in its place"));
        }
        return reply;
}

static Reply build(Arena *arena, const DriverFacts *driver) {
        const Module *module = module_to_build(driver);
        const char *version = driver_library_version(driver);
        Error error;

        assert(module);

        log_info("Building driver %s for kernel %s with %s.", version, module->release,
                 name_of(&builder_names, module->build.builder));
        if (build_run(module, version, &error) < 0)
                return reply_of(arena, STATUS_REFUSED, &error);
        return (Reply){ .status = STATUS_DONE };
}

/* Not every package manager runs our hook. Returns whether the bridge is up. */
static bool announce_install(void) {
        Error error;

        int r = bridge_before_upgrade(&error);
        if (r < 0)
                log_warning("Cannot put the bridge up: %s.", error.message);
        return r > 0;
}

static Reply upgrade(Arena *arena, const Record *record, const DriverFacts *driver) {
        bool leaves_mismatch = driver->loaded && !streq(driver->pending.version, driver->loaded);
        Error error = {};

        if (!announce_install() && leaves_mismatch && !remedy_disturbs(record->attempt.remedy))
                return (Reply){ .status = STATUS_REFUSED,
                                .detail = "The install did not begin: the bridge is not up, so new jobs would fail" };

        log_info("Installing with %s: %s", driver->pending.manager, strings_join(arena, driver->pending.requests, " "));
        return reply_of(arena, gate_install(&driver->pending, &error), &error);
}

static Reply roll_back(Arena *arena, const char *version) {
        Error error = {};

        announce_install();

        log_info("Installing the saved packages of driver %s.", version);
        return reply_of(arena, way_back_restore(version, &error), &error);
}

static Reply reboot(Arena *arena, const char *id, const DriverFacts *driver) {
        Error error;

        log_info("Asking logind to reboot into kernel %s.", driver->next.release);
        /* Beforehand: the shutdown may end this unit before logind's answer is read. */
        transient_write_result(&action_table[ACTION_RUN_OPERATION].unit, id, &(Reply){ .status = STATUS_DONE });

        int r = logind_reboot(&error);
        if (r < 0 && r != -ESHUTDOWN)
                return reply_of(arena, STATUS_DEFERRED, &error);
        return (Reply){ .status = STATUS_DONE };
}

Reply operation_run(const Work *work) {
        Arena *arena = work->root->arena;
        const char *id = work->target;
        _cleanup_(closep) int inhibitor = -1;
        DriverFacts driver;
        Record record;
        Error error;

        if (record_load(work->root, &record, &error) < 0)
                return reply_of(arena, STATUS_DEFERRED, &error);

        /* An install takes the lock itself, and so does akmods. */
        OperationType type = record.attempt.operation.type;
        if (!operation_installs(type) && type != OPERATION_BUILD && transaction_lock(&error) < 0)
                return reply_of(arena, STATUS_DEFERRED, &error);

        if (!streq(record.attempt.operation.id, id))
                return (Reply){ .status = STATUS_DEFERRED, .detail = "the operation has been withdrawn" };

        if (type != OPERATION_REBOOT && type != OPERATION_BUILD) {
                inhibitor = logind_inhibit_shutdown("The NVIDIA driver is being changed", &error);
                if (inhibitor == -ESHUTDOWN)
                        return (Reply){ .status = STATUS_DEFERRED, .detail = "the machine is shutting down" };
                if (inhibitor < 0)
                        log_warning("Going on without a shutdown inhibitor: %s.", error.message);
        }

        const char *blocker = run_guard(arena, &record, &driver);
        if (blocker)
                return (Reply){ .status = STATUS_DEFERRED, .detail = blocker };

        switch (type) {
        case OPERATION_REFRESH:
                return refresh(arena, &record, &driver);
        case OPERATION_INITRAMFS:
                return rebuild_initramfs(arena, &driver);
        case OPERATION_BUILD:
                return build(arena, &driver);
        case OPERATION_UPGRADE:
                return upgrade(arena, &record, &driver);
        case OPERATION_ROLLBACK:
                return roll_back(arena, record.rollback.to);
        case OPERATION_REBOOT:
                return reboot(arena, id, &driver);
        case OPERATION_LOAD:
                return load(arena, &record, &driver);
        case OPERATION_RELOAD:
                if (rollback_is_to_kept(&record))
                        return go_back(arena, &record, &driver, record.rollback.to);
                if (attempt_rehearses(&record.attempt))
                        return rehearse(arena, &record, &driver);
                return load(arena, &record, &driver);
        case OPERATION_NONE:
                break;
        }
        return (Reply){ .status = STATUS_DEFERRED, .detail = "the record has no operation" };
}
