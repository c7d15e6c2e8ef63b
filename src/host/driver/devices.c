#include <stdio.h>
#include <sys/sysmacros.h>

#include "host/driver/devices.h"
#include "host/driver/kernel.h"

#define CONTROL_MINOR 255
#define MODESET_MINOR 254

static unsigned major_for(Majors majors, const char *path) {
        static const struct {
                const char *paths, *names;
        } owners[] = {
                { "/dev/nvidia[0-9]* /dev/nvidiactl /dev/nvidia-modeset", "nvidia nvidia-frontend nvidiactl" },
                { "/dev/nvidia-uvm*", "nvidia-uvm" },
                { "/dev/nvidia-caps/*", "nvidia-caps" },
                { "/dev/nvidia-caps-imex-channels/*", "nvidia-caps-imex-channels" },
                { "/dev/nvidia-nvswitch*", "nvidia-nvswitch" },
                { "/dev/nvidia-nvlink", "nvidia-nvlink" },
                { "/dev/nvidia-fs*", "nvidia-fs" },
                { "/dev/gdrdrv", "gdrdrv" },
        };

        FOREACH_ELEMENT(owner, owners)
                if (matches(path, owner->paths))
                        FOREACH(major, majors)
                                if (matches(major->name, owner->names))
                                        return major->number;
        return 0;
}

unsigned device_major(const Root *root, const char *path) {
        Majors majors = {};

        kernel_majors(root, &majors);
        return major_for(majors, path);
}

static Strings node_paths(const Root *root) {
        Strings paths = root_glob(root, "/dev/nvidia* gdrdrv"), deeper = root_glob(root, "/dev/nvidia-caps*/*");

        strings_extend(root->arena, &paths, deeper);
        return paths;
}

void probe_device_nodes(const Probe *p) {
        Majors majors = {};

        if (!p->facts->loaded || !probe_check(p, kernel_majors(p->root, &majors), "/proc/devices", NEED_IF_PERMITTED))
                return;

        Strings paths = node_paths(p->root);
        FOREACH(path, paths) {
                unsigned wanted = major_for(majors, *path);
                dev_t device;

                if (wanted != 0 && root_device(p->root, *path, &device) >= 0 && major(device) != wanted)
                        APPEND(p->arena, p->facts->device_nodes,
                               { *path,
                                 arena_printf(p->arena, "has major number %u, but the driver now has %u", major(device),
                                              wanted),
                                 false });
        }
}

/* A line of /proc/driver/nvidia, such as "DeviceFileMode: 438". */
static uint64_t driver_number(const Root *root, const char *path, const char *globs, uint64_t fallback) {
        Strings lines = {};

        if (root_grep(root, path, globs, &lines) >= 0 && lines.n > 0)
                parse_number(text_trim(root->arena, strchr(lines.items[0], ':') + 1), &fallback);
        return fallback;
}

static int node_make(Arena *arena, const char *path, dev_t device, const struct stat *like, Error *error) {
        const char *temporary = arena_printf(arena, "/dev/.gpu-lockstep-%s", path_basename(path));

        unlink(temporary);
        if (mknod(temporary, S_IFCHR, device) < 0 || chown(temporary, like->st_uid, like->st_gid) < 0 ||
            chmod(temporary, like->st_mode & 0777) < 0 || rename(temporary, path) < 0)
                return fail(error, negative_errno(), "cannot make %s: %m", path);
        return 0;
}

/* The driver leaves its nodes to nvidia-modprobe, which a container cannot run. */
static int add_missing_nodes(const Root *root, Majors majors, Error *error) {
        static const char parameters[] = "/proc/driver/nvidia/params";
        LIST(struct {
                const char *path;
                uint64_t minor;
        }) nodes = {};

        if (driver_number(root, parameters, "ModifyDeviceFiles:*", 1) == 0)
                return 0;

        APPEND(root->arena, nodes, { "/dev/nvidiactl", CONTROL_MINOR });
        APPEND(root->arena, nodes, { "/dev/nvidia-uvm", 0 });
        APPEND(root->arena, nodes, { "/dev/nvidia-uvm-tools", 1 });
        if (root_exists(root, "/sys/module/nvidia_modeset"))
                APPEND(root->arena, nodes, { "/dev/nvidia-modeset", MODESET_MINOR });

        Strings gpus = root_glob(root, "/proc/driver/nvidia/gpus/*/information");
        FOREACH(path, gpus) {
                uint64_t minor = driver_number(root, *path, "Device?Minor:*", CONTROL_MINOR);

                if (minor < MODESET_MINOR)
                        APPEND(root->arena, nodes,
                               { arena_printf(root->arena, "/dev/nvidia%u", (unsigned) minor), minor });
        }

        struct stat like = {
                .st_uid = (uid_t) driver_number(root, parameters, "DeviceFileUID:*", 0),
                .st_gid = (gid_t) driver_number(root, parameters, "DeviceFileGID:*", 0),
                .st_mode = (mode_t) driver_number(root, parameters, "DeviceFileMode:*", 0666),
        };
        FOREACH(node, nodes) {
                unsigned major = major_for(majors, node->path);

                int r = major == 0 || root_exists(root, node->path) ?
                                0 :
                                node_make(root->arena, node->path, makedev(major, node->minor), &like, error);
                if (r < 0)
                        return r;
        }
        return 0;
}

static const char *link_path(Arena *arena, dev_t device) {
        return arena_printf(arena, "/dev/char/%u:%u", major(device), minor(device));
}

/* A major that the driver gave up may be another device's by now. */
static void remove_stale_links(const Root *root) {
        Strings links = root_glob(root, "/dev/char/*");

        FOREACH(link, links) {
                const char *target;
                dev_t device;

                if (root_readlink(root, *link, &target) >= 0 && matches(target, "../nvidia* /dev/nvidia* ../gdrdrv") &&
                    (root_device(root, *link, &device) < 0 || strcmp(*link, link_path(root->arena, device)) != 0))
                        unlink(*link);
        }
}

int devices_refresh(Error *error) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        const Root *root = &(Root){ .arena = arena };
        Majors majors;

        int r = kernel_majors(root, &majors);
        if (r < 0)
                return fail(error, r, "cannot read /proc/devices: %s", describe_errno(r));

        r = add_missing_nodes(root, majors, error);
        if (r < 0)
                return r;

        Strings paths = node_paths(root);
        FOREACH(path, paths) {
                unsigned wanted = major_for(majors, *path);
                struct stat st;

                if (wanted == 0 || lstat(*path, &st) < 0 || !S_ISCHR(st.st_mode))
                        continue;

                dev_t device = makedev(wanted, minor(st.st_rdev));
                r = device == st.st_rdev ? 0 : node_make(arena, *path, device, &st, error);
                if (r < 0)
                        return r;

                /* runc finds devices by these links. Without one, a daemon-reload cuts containers off the GPU. */
                const char *link = link_path(arena, device);
                if (root_device(root, link, &st.st_rdev) >= 0 && st.st_rdev == device)
                        continue;
                unlink(link);
                if (mkdir_parents(link) < 0 ||
                    symlink(arena_printf(arena, "../%s", startswith(*path, "/dev/")), link) < 0)
                        return fail(error, negative_errno(), "cannot make %s: %m", link);
        }

        remove_stale_links(root);
        return 0;
}
