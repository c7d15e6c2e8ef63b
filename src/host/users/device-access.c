#include <fcntl.h>
#include <fnmatch.h>
#include <sys/sysmacros.h>

#include "host/driver/kernel.h"
#include "host/processes.h"
#include "host/users/cgroup.h"
#include "host/users/device-access.h"
#include "host/users/systemd-link.h"

#define SCOPE_INTERFACE "org.freedesktop.systemd1.Scope"

/* What systemd knows of a scope's devices. */
typedef struct Scope {
        const char *name;
        bool is_restricted;
        Strings allowed; /* as in DeviceAllow=, without the entries that only allow mknod */
        const char *lost_node;
} Scope;

typedef struct Scan {
        Root root;
        SystemdLink *link;
        Majors majors;
        LIST(Scope) scopes;
} Scan;

static int read_allowed(Arena *arena, sd_bus_message *property, Scope *scope) {
        int r = sd_bus_message_enter_container(property, 'a', "(ss)");
        if (r < 0)
                return r;

        for (;;) {
                const char *device, *access;

                r = sd_bus_message_read(property, "(ss)", &device, &access);
                if (r <= 0)
                        return r;

                /* Any entry restricts a unit, even with DevicePolicy=auto. */
                scope->is_restricted = true;
                if (strchr(access, 'r'))
                        APPEND(arena, scope->allowed, arena_strdup(arena, device));
        }
}

static int read_scope(Scan *scan, Scope *scope, Error *error) {
        _cleanup_bus_error_ sd_bus_error failure = SD_BUS_ERROR_NULL;
        _cleanup_message_ sd_bus_message *allowed = NULL;
        _cleanup_(freep) char *object = NULL, *policy = NULL;
        sd_bus *bus = scan->link->bus;

        int r = sd_bus_path_encode("/org/freedesktop/systemd1/unit", scope->name, &object);
        if (r < 0)
                return fail(error, r, "cannot name %s on the bus: %s", scope->name, strerror(-r));

        r = sd_bus_get_property_string(bus, SYSTEMD_BUS_NAME, object, SCOPE_INTERFACE, "DevicePolicy", &failure,
                                       &policy);
        if (r < 0)
                return link_fail(scan->link, r, &failure, error);
        scope->is_restricted = !streq(policy, "auto");

        r = sd_bus_get_property(bus, SYSTEMD_BUS_NAME, object, SCOPE_INTERFACE, "DeviceAllow", &failure, &allowed,
                                "a(ss)");
        if (r < 0)
                return link_fail(scan->link, r, &failure, error);

        r = read_allowed(scan->root.arena, allowed, scope);
        if (r < 0)
                return link_fail(scan->link, r, NULL, error);
        return 0;
}

static int find_scope(Scan *scan, const char *name, Scope **ret, Error *error) {
        FOREACH(scope, scan->scopes)
                if (streq(scope->name, name)) {
                        *ret = scope;
                        return 0;
                }

        APPEND(scan->root.arena, scan->scopes, { .name = name });
        *ret = &scan->scopes.items[scan->scopes.n - 1];
        return read_scope(scan, *ret, error);
}

/* An entry is a path, or "char-" with a major number or with a glob for its name in /proc/devices. */
static bool entry_allows(const Scan *scan, const char *entry, dev_t device) {
        const char *group = startswith(entry, "char-");
        uint64_t number;
        dev_t named;

        /* Before version 240, systemd drops an entry in /dev/char whose link is missing. */
        if (!group)
                return root_device(&scan->root, entry, &named) >= 0 && named == device;

        if (parse_number(group, &number) >= 0)
                return number == major(device);

        FOREACH(known, scan->majors)
                if (known->number == major(device) && fnmatch(group, known->name, 0) == 0)
                        return true;
        return false;
}

static bool would_lose(const Scan *scan, const Scope *scope, dev_t device) {
        FOREACH(entry, scope->allowed)
                if (entry_allows(scan, *entry, device))
                        return false;

        FOREACH(known, scan->majors)
                if (known->number == major(device))
                        return true;
        return false;
}

/* Not through the Root, which would follow /proc/PID/root by its text, to the host's own files. */
static int scan_nodes(const Scan *scan, Scope *scope, const char *pid, const char *folder) {
        Arena *arena = scan->root.arena;
        const struct dirent *entry;
        struct stat st;

        _cleanup_(closedirp) DIR *dir = opendir(arena_printf(arena, "/proc/%s/root%s", pid, folder));
        if (!dir)
                return negative_errno();

        while ((entry = readdir(dir))) {
                if (fstatat(dirfd(dir), entry->d_name, &st, AT_SYMLINK_NOFOLLOW) < 0)
                        continue;
                if (!S_ISCHR(st.st_mode) || !would_lose(scan, scope, st.st_rdev))
                        continue;

                scope->lost_node = arena_printf(arena, "%s/%s", folder, entry->d_name);
                break;
        }
        return 0;
}

static int scan_process(Scan *scan, const char *pid, Error *error) {
        static const char *const folders[] = { "/dev", "/dev/nvidia-caps", "/dev/nvidia-caps-imex-channels" };
        Arena *arena = scan->root.arena;
        User user = {};
        Scope *scope;
        Bytes cgroups;

        int r = root_read(&scan->root, arena_printf(arena, "/proc/%s/cgroup", pid), MEBIBYTE, &cgroups);
        if (process_read_failed(r))
                return fail(error, r, "cannot read /proc/%s/cgroup: %s", pid, describe_errno(r));
        if (r < 0)
                return 0;

        /* With the cgroupfs driver there is no scope, and systemd leaves the cgroup alone. */
        cgroup_trace(arena, cgroups.data, &user);
        if (!endswith(user.unit, ".scope"))
                return 0;

        r = find_scope(scan, user.unit, &scope, error);
        if (r < 0)
                return r;
        if (!scope->is_restricted)
                return 0;

        FOREACH_ELEMENT(folder, folders) {
                if (scope->lost_node)
                        break;

                r = scan_nodes(scan, scope, pid, *folder);
                if (process_read_failed(r))
                        return fail(error, r, "cannot read %s of process %s: %s", *folder, pid, describe_errno(r));
        }
        return 0;
}

int containers_at_risk(Arena *arena, ContainersAtRisk *ret, Error *error) {
        _cleanup_link_ SystemdLink link = {};
        Scan scan = { .root = { .arena = arena }, .link = &link };
        ContainersAtRisk found = {};
        Strings pids = {};

        int r = kernel_majors(&scan.root, &scan.majors);
        if (r < 0)
                return fail(error, r, "cannot read /proc/devices: %s", describe_errno(r));

        /* With no driver loaded, nobody has a GPU to lose. */
        if (scan.majors.n == 0) {
                *ret = found;
                return 0;
        }

        r = link_open_system(&link, error);
        if (r < 0)
                return r;

        r = root_list(&scan.root, "/proc", "[1-9]*", &pids);
        if (r < 0)
                return fail(error, r, "cannot read /proc: %s", describe_errno(r));

        FOREACH(pid, pids) {
                r = scan_process(&scan, *pid, error);
                if (r < 0)
                        return r;
        }

        FOREACH(scope, scan.scopes)
                if (scope->lost_node)
                        APPEND(arena, found, { scope->name, scope->lost_node });

        *ret = found;
        return 0;
}
