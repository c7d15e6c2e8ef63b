/* The driver's nodes in /dev, and their links in /dev/char. A module such as nvidia-uvm may get another major number
 * each time that it is loaded, and its nodes do not follow. So after a load we correct them, and make the missing
 * ones as nvidia-modprobe would. */

#include <stdio.h>
#include <sys/sysmacros.h>

#include "base/file-context.h"
#include "host/driver/devices.h"
#include "host/driver/kernel.h"

#define CONTROL_MINOR 255
#define MODESET_MINOR 254
#define UVM_MINOR 0
#define UVM_TOOLS_MINOR 1
#define DRIVER_PARAMETERS "/proc/driver/nvidia/params"

typedef struct DeviceNode {
        const char *path;
        uint64_t minor;
} DeviceNode;

typedef LIST(DeviceNode) DeviceNodes;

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

        FOREACH_ELEMENT(owner, owners) {
                if (!matches(path, owner->paths))
                        continue;

                FOREACH(major, majors)
                        if (matches(major->name, owner->names))
                                return major->number;
        }
        return 0;
}

unsigned device_major(const Root *root, const char *path) {
        Majors majors = {};

        kernel_majors(root, &majors);
        return major_for(majors, path);
}

static Strings node_paths(const Root *root) {
        Strings paths = root_glob(root, "/dev/nvidia* gdrdrv");
        Strings capabilities = root_glob(root, "/dev/nvidia-caps*/*");

        strings_extend(root->arena, &paths, capabilities);
        return paths;
}

void probe_device_nodes(const Probe *p) {
        Majors majors = {};

        if (!p->facts->loaded)
                return;

        int r = kernel_majors(p->root, &majors);
        if (!probe_check(p, r, "/proc/devices", NEED_IF_PERMITTED))
                return;

        Strings paths = node_paths(p->root);
        FOREACH(path, paths) {
                dev_t device;

                unsigned wanted = major_for(majors, *path);
                if (wanted == 0)
                        continue;
                if (root_device(p->root, *path, &device) < 0)
                        continue;
                if (major(device) == wanted)
                        continue;

                const char *detail =
                        arena_printf(p->arena, "has major number %u, but the driver now has %u", major(device), wanted);
                APPEND(p->arena, p->facts->device_nodes, { .path = *path, .detail = detail });
        }
}

/* The number in a line of a file in /proc/driver/nvidia, such as "DeviceFileMode: 438". */
static uint64_t driver_number(const Root *root, const char *path, const char *globs, uint64_t fallback) {
        Strings lines = {};
        uint64_t number;

        int r = root_grep(root, path, globs, &lines);
        if (r < 0 || lines.n == 0)
                return fallback;

        const char *colon = strchr(lines.items[0], ':');
        assert(colon);

        if (parse_number(text_trim(root->arena, colon + 1), &number) < 0)
                return fallback;
        return number;
}

/* Under another name first, so that nobody finds the node missing or with the wrong owner or label. */
static int node_replace(Arena *arena, const char *path, dev_t device, const struct stat *like) {
        const char *temporary = arena_printf(arena, "/dev/.gpu-lockstep-%s", path_basename(path));

        unlink(temporary);
        if (mknod(temporary, S_IFCHR, device) < 0)
                return negative_errno();

        file_context_apply(temporary, path);
        if (chown(temporary, like->st_uid, like->st_gid) < 0)
                return negative_errno();
        if (chmod(temporary, like->st_mode & ACCESSPERMS) < 0)
                return negative_errno();
        if (rename(temporary, path) < 0)
                return negative_errno();
        return 0;
}

static DeviceNodes expected_nodes(const Root *root) {
        DeviceNodes nodes = {};

        APPEND(root->arena, nodes, { "/dev/nvidiactl", CONTROL_MINOR });
        APPEND(root->arena, nodes, { "/dev/nvidia-uvm", UVM_MINOR });
        APPEND(root->arena, nodes, { "/dev/nvidia-uvm-tools", UVM_TOOLS_MINOR });
        if (root_exists(root, "/sys/module/nvidia_modeset"))
                APPEND(root->arena, nodes, { "/dev/nvidia-modeset", MODESET_MINOR });

        Strings gpus = root_glob(root, "/proc/driver/nvidia/gpus/*/information");
        FOREACH(information, gpus) {
                /* A GPU's minor number is below the two reserved ones. */
                uint64_t minor = driver_number(root, *information, "Device?Minor:*", CONTROL_MINOR);
                if (minor >= MODESET_MINOR)
                        continue;

                const char *path = arena_printf(root->arena, "/dev/nvidia%u", (unsigned) minor);
                APPEND(root->arena, nodes, { path, minor });
        }
        return nodes;
}

/* The driver leaves its nodes to nvidia-modprobe, which a container cannot run. */
static int add_missing_nodes(const Root *root, Majors majors, Error *error) {
        if (driver_number(root, DRIVER_PARAMETERS, "ModifyDeviceFiles:*", 1) == 0)
                return 0;

        DeviceNodes nodes = expected_nodes(root);
        struct stat like = {
                .st_uid = (uid_t) driver_number(root, DRIVER_PARAMETERS, "DeviceFileUID:*", 0),
                .st_gid = (gid_t) driver_number(root, DRIVER_PARAMETERS, "DeviceFileGID:*", 0),
                .st_mode = (mode_t) driver_number(root, DRIVER_PARAMETERS, "DeviceFileMode:*", 0666),
        };

        FOREACH(node, nodes) {
                unsigned major = major_for(majors, node->path);
                if (major == 0)
                        continue;
                if (root_exists(root, node->path))
                        continue;

                int r = node_replace(root->arena, node->path, makedev(major, node->minor), &like);
                if (r < 0)
                        return fail(error, r, "cannot make %s: %s", node->path, strerror(-r));
        }
        return 0;
}

static const char *link_path(Arena *arena, dev_t device) {
        return arena_printf(arena, "/dev/char/%u:%u", major(device), minor(device));
}

/* Whether a link in /dev/char leads to the device that its name gives. */
static bool link_is_correct(const Root *root, const char *link) {
        dev_t device;

        if (root_device(root, link, &device) < 0)
                return false;
        return strcmp(link, link_path(root->arena, device)) == 0;
}

static int link_replace(Arena *arena, const char *link, const char *node_path) {
        const char *name = startswith(node_path, "/dev/");
        assert(name);

        unlink(link);

        int r = mkdir_parents(link);
        if (r < 0)
                return r;

        return symlink_install(arena_printf(arena, "../%s", name), link);
}

/* runc finds devices by these links. Without one, a daemon-reload cuts containers off the GPU. */
static int link_node(const Root *root, const char *path, dev_t device, Error *error) {
        const char *link = link_path(root->arena, device);
        if (link_is_correct(root, link))
                return 0;

        int r = link_replace(root->arena, link, path);
        if (r < 0)
                return fail(error, r, "cannot make %s: %s", link, strerror(-r));
        return 0;
}

/* Gives an existing node the driver's major number, and its link in /dev/char. */
static int refresh_node(const Root *root, Majors majors, const char *path, Error *error) {
        struct stat st;
        int r;

        unsigned wanted = major_for(majors, path);
        if (wanted == 0)
                return 0;
        if (lstat(path, &st) < 0)
                return 0;
        if (!S_ISCHR(st.st_mode))
                return 0;

        dev_t device = makedev(wanted, minor(st.st_rdev));
        if (device != st.st_rdev) {
                r = node_replace(root->arena, path, device, &st);
                if (r < 0)
                        return fail(error, r, "cannot make %s: %s", path, strerror(-r));
        }
        return link_node(root, path, device, error);
}

/* A major that the driver gave up may be another device's by now. */
static void remove_stale_links(const Root *root) {
        Strings links = root_glob(root, "/dev/char/*");

        FOREACH(link, links) {
                const char *target;

                if (root_readlink(root, *link, &target) < 0)
                        continue;
                if (!matches(target, "../nvidia* /dev/nvidia* ../gdrdrv"))
                        continue;

                if (!link_is_correct(root, *link))
                        unlink(*link);
        }
}

static int require_majors(const Root *root, Majors *ret, Error *error) {
        int r = kernel_majors(root, ret);
        if (r < 0)
                return fail(error, r, "cannot read /proc/devices: %s", describe_errno(r));
        return 0;
}

int devices_refresh(Error *error) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        const Root *root = &(Root){ .arena = arena };
        Majors majors;

        int r = require_majors(root, &majors, error);
        if (r < 0)
                return r;

        r = add_missing_nodes(root, majors, error);
        if (r < 0)
                return r;

        Strings paths = node_paths(root);
        FOREACH(path, paths) {
                r = refresh_node(root, majors, *path, error);
                if (r < 0)
                        return r;
        }

        remove_stale_links(root);
        return 0;
}

int devices_link(Error *error) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        const Root *root = &(Root){ .arena = arena };
        Majors majors;

        int r = require_majors(root, &majors, error);
        if (r < 0)
                return r;

        Strings paths = node_paths(root);
        FOREACH(path, paths) {
                dev_t device;

                if (root_device(root, *path, &device) < 0)
                        continue;
                if (major(device) != major_for(majors, *path))
                        continue;

                r = link_node(root, *path, device, error);
                if (r < 0)
                        return r;
        }
        return 0;
}
