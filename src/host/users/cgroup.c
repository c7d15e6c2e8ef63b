#include "host/users/cgroup.h"

#define HEX "0123456789abcdef"
#define CONTAINER_ID_LENGTH 64
#define POD_UID_MIN 32

/* "kubepods-besteffort-pod1_2.slice" under the systemd driver, "pod1-2" under cgroupfs. */
static const char *pod_uid(Arena *arena, const char *path) {
        for (const char *p = strstr(path, "kubepods"); p && (p = strstr(p + 1, "pod"));) {
                size_t n = strspn(p + strlen("pod"), HEX "-_");
                if (n < POD_UID_MIN)
                        continue;

                char *uid = arena_strndup(arena, p + strlen("pod"), n);
                for (char *c = uid; (c = strchr(c, '_'));)
                        *c = '-';
                return uid;
        }
        return NULL;
}

/* The first: a container inside it is its own affair. */
static const char *container_id(Arena *arena, const char *path) {
        Strings words = text_split(arena, path, "/-.:");

        FOREACH(word, words)
                if (strlen(*word) == CONTAINER_ID_LENGTH && strspn(*word, HEX) == CONTAINER_ID_LENGTH)
                        return *word;
        return NULL;
}

/* systemd writes a dash in a name as \x2d. */
static const char *machine_name(Arena *arena, const char *unit) {
        const char *name = or_else(startswith(unit, "machine-"), unit);
        char *result = arena_strndup(arena, name, strlen(name) - strlen(".scope"));

        for (char *dash; (dash = strstr(result, "\\x2d"));) {
                *dash = '-';
                memmove(dash + 1, dash + 4, strlen(dash + 4) + 1);
        }
        return result;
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

        /* Version 1 has a line for each controller, and not all of them lead anywhere. */
        FOREACH(line, lines) {
                const char *path = strchr(*line, '/');
                if (!path)
                        continue;

                user->pod_uid = or_else(user->pod_uid, pod_uid(arena, path));
                user->container = or_else(user->container, container_id(arena, path));
                user->slurm |= matches(path, "*/*slurmstepd.scope/* /slurm/* /slurm_*/uid_* */slurmd.service*");
                if (!user->unit && matches(*line, "0::* *:name=systemd:*"))
                        trace_unit(arena, path, user);
        }
}
