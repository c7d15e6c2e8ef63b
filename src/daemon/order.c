#include "daemon/order.h"
#include "base/log.h"
#include "core/findings.h"
#include "core/guard.h"
#include "daemon/systemd.h"
#include "host/cdi.h"
#include "host/devices.h"
#include "host/initramfs.h"
#include "host/kubelet.h"
#include "host/observe.h"
#include "host/reload.h"
#include "host/transaction.h"
#include "kube/cluster.h"
#include "store/config.h"
#include "store/paths.h"
#include "store/record-file.h"

static const char *result_path(Arena *arena) {
        return arena_printf(arena, "%s/order-result", runtime_directory());
}

/* One file, so that results do not pile up. Its first line says whose it is. */
int order_result(Arena *arena, const char *order, Reply *ret) {
        Bytes text;

        int r = file_read(arena, result_path(arena), MEBIBYTE, &text);
        if (r < 0)
                return r;

        const char *rest = startswith(text.data, arena_printf(arena, "%s\n", order));
        return rest ? reply_parse(arena, rest, ret, &(Error){}) : -ENOENT;
}

static Reply reply_of(Arena *arena, Status status, const Error *error) {
        return (Reply){ .status = status, .detail = arena_strdup(arena, error->message) };
}

/* The slowest reads come first and the users last, which leaves them the least time to change. */
static const char *run_guard(Arena *arena, const Record *record, DriverFacts *ret_driver) {
        const Root *root = &(Root){ .arena = arena };
        _cleanup_(cluster_freep) Cluster *cluster = NULL;
        Layers layers = config_read(root, configuration_directory());
        Kubelet kubelet = kubelet_find(root);
        Facts facts = { .settings = config_merge(arena, NULL, layers), .driver = ret_driver };

        *ret_driver = observe_driver_files(root);
        Diagnosis diagnosis = diagnose(arena, ret_driver);
        facts.diagnosis = &diagnosis;
        facts.in_cluster = cluster_membership(&facts.settings, &kubelet);

        if (record->attempt.order_remedy != REMEDY_RELOAD)
                return guard_objection(arena, &facts, record);

        if (record->attempt.node_uid) {
                cluster = cluster_read(&(ClusterAccess){
                        { .path = or_else(facts.settings.kubeconfig, kubelet.kubeconfig) }, facts.settings.node_name });
                facts.cluster = cluster_facts(cluster, arena);
                facts.settings = config_merge(arena, facts.cluster.policy, layers);
        }

        Usage usage = observe_usage(root, (Strings){});
        facts.usage = &usage;
        return arena_strdup(arena, guard_objection(arena, &facts, record));
}

static Reply refresh(Arena *arena, const Record *record, const DriverFacts *driver) {
        Error error;

        /* Nodes first: a CDI spec is made from them. */
        int r = devices_refresh(&error);
        FOREACH(spec, driver->cdi_specs)
                if (r >= 0 && !spec->foreign)
                        r = cdi_regenerate(spec->path, arena_printf(arena, "%s/cdi", state_directory()), &error);

        /* That takes minutes, so a drained node does not wait for it: it gets a refresh of its own afterwards. */
        if (r >= 0 && record->attempt.remedy == REMEDY_REFRESH && initramfs_is_stale(driver))
                r = initramfs_rebuild(driver->next.release, driver->initramfs, &error);

        return r < 0 ? reply_of(arena, STATUS_REFUSED, &error) : (Reply){ .status = STATUS_DONE };
}

static Reply load(Arena *arena, const Record *record, const DriverFacts *driver) {
        Strings modules = {};
        Error error;

        FOREACH(name, record->attempt.modules)
                APPEND(arena, modules, *name);

        if (record->attempt.order_remedy == REMEDY_RELOAD) {
                log_info("Unloading driver %s.", driver->loaded);

                int r = modules_unload(arena, &modules, &error);
                if (r < 0) {
                        error_format(&error, "Cannot unload driver %s: %s", driver->loaded, error.message);
                        return reply_of(arena, r == -EBUSY ? STATUS_REFUSED : STATUS_FAILED, &error);
                }
        }

        log_info("Loading driver %s.", driver->disk.version);
        if (modules_load(modules, &error) < 0) {
                error_format(&error, "Cannot load driver %s: %s", driver->disk.version, error.message);
                return reply_of(arena, record->attempt.remedy == REMEDY_RELOAD ? STATUS_FAILED : STATUS_REFUSED,
                                &error);
        }

        /* CUDA needs it, and a container cannot load it. A driver that comes without one is fine too. */
        if (modules.n == 0 && !driver->vgpu && program_run(ARGV("modprobe", "nvidia_uvm"), USEC_PER_MINUTE, &error) < 0)
                log_warning("Going on without nvidia-uvm: %s.", error.message);

        if (devices_refresh(&error) < 0)
                log_warning("Leaving the device nodes to validation: %s.", error.message);
        return (Reply){ .status = STATUS_DONE };
}

static Reply carry_out(Arena *arena, const char *order) {
        DriverFacts driver;
        Record record;
        Error error;

        if (record_load(arena, &record, &error) < 0 || transaction_lock(&error) < 0)
                return reply_of(arena, STATUS_DEFERRED, &error);
        if (!streq(record.attempt.order, order))
                return (Reply){ .status = STATUS_DEFERRED, .detail = "the order has been withdrawn" };

        _cleanup_(closep) int inhibitor = logind_inhibit_shutdown("The NVIDIA driver is being reloaded", &error);
        if (inhibitor == -ESHUTDOWN)
                return (Reply){ .status = STATUS_DEFERRED, .detail = "the machine is shutting down" };
        if (inhibitor < 0)
                log_warning("Going on without a shutdown inhibitor: %s.", error.message);

        const char *objection = run_guard(arena, &record, &driver);
        if (objection)
                return (Reply){ .status = STATUS_DEFERRED, .detail = objection };

        return record.attempt.order_remedy == REMEDY_REFRESH ? refresh(arena, &record, &driver) :
                                                               load(arena, &record, &driver);
}

int order_carry_out(const char *order) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        Reply reply = carry_out(arena, order);

        int r = mkdir_parents(result_path(arena));
        if (r >= 0)
                r = file_replace(result_path(arena),
                                 arena_printf(arena, "%s\n%s\n", order, reply_format(arena, &reply)), 0600);
        return r < 0 ? log_error(r, "Cannot write %s: %s.", result_path(arena), strerror(-r)) : 0;
}
