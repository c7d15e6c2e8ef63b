#pragma once

/* What the path of a process's cgroup says: its pod, container, virtual machine or unit. Below user@UID.service that
 * user chooses the names, so no pod and no job of Slurm is believed there. */

#include "base/root.h"
#include "core/facts/usage.h"

/* More of what a process's cgroups say, for telling who runs a container. */
typedef struct Cgroup {
        bool under_user; /* it is below user@UID.service, where that user names the cgroups */
        uint64_t uid;
        const char *service;        /* the system's or that user's (see user_unit_name()); NULL in a scope */
        const char *container_path; /* see User.container_cgroup */
        const char *podman_pod;     /* its ID */
        uint64_t podman_pid;        /* from podman-PID.scope, into which rootless Podman moves itself */
        bool slurm;
} Cgroup;

bool is_container_id(const char *word);

/* Both take the text of /proc/PID/cgroup. The first traces a process to its pod, container, virtual machine and unit.
 */
void cgroup_trace(Arena *arena, const char *text, User *user);
Cgroup cgroup_parse(Arena *arena, const char *text);
/* All zero if it cannot be read. */
Cgroup cgroup_of_process(const Root *root, uint64_t pid);
