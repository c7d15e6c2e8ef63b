#include "host/driver/platform.h"
#include "core/diagnose/gpus.h"
#include "host/processes.h"

#define PERSISTENCED_UNIT_FILE "nvidia-persistenced.service"

#define DEVICE_TREE_COMPATIBLE "/sys/firmware/devicetree/base/compatible"
/* X1, X2, Xavier, Orin and Thor. Grace is tegra241, and its GPUs have the ordinary driver. */
#define JETSON_CHIPS "nvidia,tegra210 nvidia,tegra186 nvidia,tegra194 nvidia,tegra234 nvidia,tegra264"

/* The file is a list of names, each with a NUL after it: the board's first, and the chip's last. */
static bool device_tree_names_tegra(const Root *root) {
        Bytes names;

        if (root_read(root, DEVICE_TREE_COMPATIBLE, MEBIBYTE, &names) < 0)
                return false;

        for (const char *name = names.data; name < names.data + names.size; name += strlen(name) + 1) {
                if (!matches(name, JETSON_CHIPS))
                        continue;

                root_keep(root, DEVICE_TREE_COMPATIBLE, names);
                return true;
        }
        return false;
}

bool platform_is_jetson(const Root *root) {
        /* Not every image has the first, and Thor runs without the second. */
        if (root_exists(root, "/etc/nv_tegra_release") || root_exists(root, "/sys/module/nvgpu"))
                return true;
        return device_tree_names_tegra(root);
}

void probe_platform(const Probe *p) {
        /* systemd's sign, Docker's and Podman's. */
        static const char *const signs[] = { "/run/systemd/container", "/.dockerenv", "/run/.containerenv" };
        const char *release = NULL;

        root_read_line(p->root, "/proc/sys/kernel/osrelease", &release);
        if (matches(release, "*-[Mm]icrosoft* *-WSL*") || root_exists(p->root, "/dev/dxg")) {
                p->facts->platform = PLATFORM_WSL;
                return;
        }

        if (platform_is_jetson(p->root)) {
                p->facts->platform = PLATFORM_JETSON;
                return;
        }

        FOREACH_ELEMENT(sign, signs)
                if (root_exists(p->root, *sign))
                        p->facts->platform = PLATFORM_CONTAINER;
}

/* NVIDIA has it set in confidential-computing mode, so that the GPU's keys outlast its clients. */
static bool keeps_uvm_persistent(const Probe *p) {
        static const char *const patterns[] = {
                "/etc/systemd/system/" PERSISTENCED_UNIT_FILE,
                "/etc/systemd/system/" PERSISTENCED_UNIT_FILE ".d/*.conf",
                "/lib/systemd/system/" PERSISTENCED_UNIT_FILE,
        };

        FOREACH_ELEMENT(pattern, patterns) {
                Strings paths = root_glob(p->root, *pattern);

                FOREACH(path, paths) {
                        if (probe_grep(p, *path, "ExecStart=*?--uvm-persistence-mode*", NEED_OPTIONAL).n == 0)
                                continue;

                        /* A report does not get the rest of the command, which can hold secrets. */
                        root_keep_text(p->root, *path, "ExecStart=... --uvm-persistence-mode\n");
                        return true;
                }
        }
        return false;
}

/* The driver would say, but asking it is the very thing that must wait. */
static bool is_confidential(const Probe *p) {
        if (!host_has_generation(p->facts, FIRST_HOPPER_ID))
                return false;

        /* A TDX or SEV-SNP guest can use a GPU in no other mode. */
        if (root_exists(p->root, "/dev/tdx_guest") || root_exists(p->root, "/dev/sev-guest"))
                return true;
        return keeps_uvm_persistent(p);
}

void probe_guest(const Probe *p) {
        p->facts->has_vgpu_guest_driver = root_exists(p->root, "/usr/bin/nvidia-gridd");
        p->facts->confidential = is_confidential(p);
        if (p->facts->confidential)
                p->facts->persistenced_runs = daemon_is_running(p->root, "nvidia-persiste");
}
