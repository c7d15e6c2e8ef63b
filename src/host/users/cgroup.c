#include "host/users/cgroup.h"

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

static bool is_container_id(const char *word) {
        return strlen(word) == CONTAINER_ID_LENGTH && strspn(word, HEX) == CONTAINER_ID_LENGTH;
}

/* The outermost container. One that is nested in it belongs to it. */
static const char *container_id(Arena *arena, const char *path) {
        Strings words = text_split(arena, path, "/-.:");

        FOREACH(word, words)
                if (is_container_id(*word))
                        return *word;
        return NULL;
}

static const char *machine_name(Arena *arena, const char *unit) {
        const char *name = or_else(startswith(unit, "machine-"), unit);
        const char *escaped = arena_strndup(arena, name, strlen(name) - strlen(".scope"));

        /* systemd writes a dash in a name as \x2d. */
        return text_replace(arena, escaped, "\\x2d", "-");
}

static void trace_unit(Arena *arena, const char *path, User *user) {
        Strings parts = text_split(arena, path, "/");

        FOREACH(part, parts) {
                if (!matches(*part, "*.service *.scope"))
                        continue;

                user->unit = *part;
                if (matches(*part, "machine-*.scope") || matches(path, "/qemu.slice/*.scope*"))
                        user->machine = machine_name(arena, *part);
                return;
        }
}

void cgroup_trace(Arena *arena, const char *text, User *user) {
        Strings lines = text_split(arena, text, "\n");

        /* Version 1 has a line for each controller, and not all of them name the owner. */
        FOREACH(line, lines) {
                const char *path = strchr(*line, '/');
                if (!path)
                        continue;

                if (!user->pod_uid)
                        user->pod_uid = pod_uid(arena, path);
                if (!user->container)
                        user->container = container_id(arena, path);
                if (matches(path, SLURM_CGROUPS))
                        user->slurm = true;
                if (!user->unit && matches(*line, SYSTEMD_HIERARCHY))
                        trace_unit(arena, path, user);
        }
}
