#include "host/driver/fabric.h"
#include "core/diagnose/gpus.h"
#include "host/processes.h"

#define CONFIGURATION "/usr/share/nvidia/nvswitch/fabricmanager.cfg"
/* The hosts that IMEX speaks with. */
#define IMEX_PEERS "/etc/nvidia-imex/nodes_config.cfg"

/* The GB200 and the GB300, whose switches are in other trays of the rack. */
#define DEVICE_GB200 0x2941
#define DEVICE_GB300 0x31c2

static bool is_multi_node(const Probe *p) {
        FOREACH(gpu, p->facts->gpus)
                if (gpu->device == DEVICE_GB200 || gpu->device == DEVICE_GB300)
                        return true;

        if (probe_grep(p, IMEX_PEERS, "[!#]*", NEED_OPTIONAL).n == 0)
                return false;

        /* A report does not get their addresses. */
        root_keep_text(p->root, IMEX_PEERS, "...\n");
        return true;
}

static bool uses_nvlink(const Probe *p) {
        if (!host_has_generation(p->facts, 0))
                return false;
        return probe_grep(p, "/proc/driver/nvidia/params", "NvLinkDisable:*1", NEED_OPTIONAL).n == 0;
}

void probe_fabric(const Probe *p) {
        Fabric *fabric = &p->facts->fabric;

        if (fabric->needs_manager && !uses_nvlink(p))
                *fabric = (Fabric){};

        /* Either may run in a container, or from another path. */
        fabric->has_manager = root_exists(p->root, FABRIC_MANAGER);
        if (fabric->needs_manager && !fabric->has_manager)
                fabric->has_manager = daemon_is_running(p->root, "nv-fabricmanage");

        fabric->has_subnet_manager = root_exists(p->root, "/opt/nvidia/nvlsm/sbin/nvlsm");
        if (fabric->needs_subnet_manager && !fabric->has_subnet_manager)
                fabric->has_subnet_manager = daemon_is_running(p->root, "nvlsm");

        /* Only root can read the bridge's own sign of the switches. */
        if (fabric->has_subnet_manager && root_exists(p->root, "/dev/infiniband/umad0"))
                p->facts->has_switch = true;

        if (fabric->has_manager)
                fabric->shared = probe_grep(p, CONFIGURATION, "FABRIC_MODE=[12]", NEED_OPTIONAL).n > 0;
        fabric->multi_node = is_multi_node(p);
}
