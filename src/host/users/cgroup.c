#include "host/users/cgroup.h"
#include "host/processes.h"

#define HEX "0123456789abcdef"
#define CONTAINER_ID_LENGTH 64
#define POD_UID_MIN 32
#define SLURM_CGROUPS "*/*slurmstepd.scope/* /slurm/* /slurm_*/uid_* */slurmd.service*"
/* The lines for systemd's hierarchy, in cgroup version 2 and version 1. */
#define SYSTEMD_HIERARCHY "0::* *:name=systemd:*"

/* "kubepods-besteffort-pod1_2.slice" under the systemd driver, "pod1-2" under cgroupfs. */
static const char *pod_uid(Arena *arena, const char *path) {
        const char *kubepods = strstr(path, "kubepods");
        if (!kubepods)
                return NULL;

        for (const char *pod = strstr(kubepods, "pod"); pod; pod = strstr(pod + 1, "pod")) {
                const char *uid = pod + strlen("pod");
                size_t length = strspn(uid, HEX "-_");

                if (length >= POD_UID_MIN)
                        return text_replace(arena, arena_strndup(arena, uid, length), "_", "-");
        }
        return NULL;
}

bool is_container_id(const char *word) {
        return word && strlen(word) == CONTAINER_ID_LENGTH && strspn(word, HEX) == CONTAINER_ID_LENGTH;
}

/* "machine-libpod_pod_ID.slice" under the systemd driver, "libpod_parent/ID" under cgroupfs. */
static const char *podman_pod(Arena *arena, const char *path) {
        static const char *const prefixes[] = { "libpod_pod_", "/libpod_parent/" };

        FOREACH_ELEMENT(prefix, prefixes) {
                const char *id = startswith(strstr(path, *prefix), *prefix);

                if (id && strspn(id, HEX) == CONTAINER_ID_LENGTH)
                        return arena_strndup(arena, id, CONTAINER_ID_LENGTH);
        }
        return NULL;
}

/* The outermost container. One that is nested in it belongs to it. */
static const char *container_id(Arena *arena, const char *path) {
        Strings words = text_split(arena, path, "/-.:");
        const char *pod = podman_pod(arena, path);

        FOREACH(word, words)
                if (is_container_id(*word) && !streq(*word, pod))
                        return *word;
        return NULL;
}

static const char *machine_name(Arena *arena, const char *unit) {
        const char *name = or_else(startswith(unit, "machine-"), unit);
        const char *escaped = arena_strndup(arena, name, strlen(name) - strlen(".scope"));

        /* systemd writes a dash in a name as \x2d. */
        return text_replace(arena, escaped, "\\x2d", "-");
}

/* The units in a path, from the outermost. */
static Strings units_in(Arena *arena, const char *path) {
        Strings parts = text_split(arena, path, "/");
        Strings units = {};

        FOREACH(part, parts)
                if (matches(*part, "*.service *.scope"))
                        APPEND(arena, units, *part);
        return units;
}

/* The number in a name such as "user@1000.service". */
static bool parse_numbered(Arena *arena, const char *name, const char *prefix, const char *suffix, uint64_t *ret) {
        const char *rest = startswith(name, prefix);

        if (!endswith(rest, suffix))
                return false;
        return parse_number(arena_strndup(arena, rest, strlen(rest) - strlen(suffix)), ret) >= 0;
}

static bool is_under_user(Arena *arena, const char *path, uint64_t *ret_uid) {
        Strings units = units_in(arena, path);

        return units.n > 0 && parse_numbered(arena, units.items[0], "user@", ".service", ret_uid);
}

static void trace_container(Arena *arena, const char *path, User *user) {
        user->container = container_id(arena, path);
        if (!user->container)
                return;

        const char *end = strstr(path, user->container) + CONTAINER_ID_LENGTH;
        user->container_cgroup = arena_strndup(arena, path, (size_t) (end - path));
}

static void trace_unit(Arena *arena, const char *path, User *user) {
        Strings units = units_in(arena, path);
        if (units.n == 0)
                return;

        user->unit = units.items[0];
        if (matches(user->unit, "machine-*.scope") || matches(path, "/qemu.slice/*.scope*"))
                user->machine = machine_name(arena, user->unit);
}

void cgroup_trace(Arena *arena, const char *text, User *user) {
        Strings lines = text_split(arena, text, "\n");

        /* Version 1 has a line for each controller, and not all of them name the owner. */
        FOREACH(line, lines) {
                const char *path = strchr(*line, '/');
                uint64_t uid;

                if (!path)
                        continue;

                if (!user->container)
                        trace_container(arena, path, user);
                if (!user->unit && matches(*line, SYSTEMD_HIERARCHY))
                        trace_unit(arena, path, user);

                /* A user could name a cgroup after somebody else's pod, and have that evicted. */
                if (is_under_user(arena, path, &uid))
                        continue;

                if (!user->pod_uid)
                        user->pod_uid = pod_uid(arena, path);
                if (matches(path, SLURM_CGROUPS))
                        user->slurm = true;
        }
}

static void parse_units(Arena *arena, const char *path, Cgroup *cgroup) {
        Strings units = units_in(arena, path);

        cgroup->under_user = is_under_user(arena, path, &cgroup->uid);

        size_t depth = cgroup->under_user ? 1 : 0;
        if (depth >= units.n)
                return;

        const char *unit = units.items[depth];
        if (!endswith(unit, ".service"))
                parse_numbered(arena, unit, "podman-", ".scope", &cgroup->podman_pid);
        else if (cgroup->under_user)
                cgroup->service = user_unit_name(arena, cgroup->uid, unit);
        else
                cgroup->service = unit;
}

Cgroup cgroup_parse(Arena *arena, const char *text) {
        Strings lines = text_split(arena, text, "\n");
        const char *systemd_path = NULL;
        Cgroup cgroup = {};
        User user = {};

        FOREACH(line, lines) {
                const char *path = strchr(*line, '/');
                if (!path)
                        continue;

                if (!cgroup.podman_pod)
                        cgroup.podman_pod = podman_pod(arena, path);
                if (!systemd_path && matches(*line, SYSTEMD_HIERARCHY))
                        systemd_path = path;
        }

        if (systemd_path)
                parse_units(arena, systemd_path, &cgroup);

        cgroup_trace(arena, text, &user);
        cgroup.container_path = user.container_cgroup;
        cgroup.slurm = user.slurm;
        return cgroup;
}

Cgroup cgroup_of_process(const Root *root, uint64_t pid) {
        Bytes text;

        if (root_read(root, process_path(root->arena, pid, "cgroup"), MEBIBYTE, &text) < 0)
                return (Cgroup){};
        return cgroup_parse(root->arena, text.data);
}
