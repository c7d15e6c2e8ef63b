#pragma once

#include "base/root.h"

typedef struct Process {
        uint64_t pid;
        const char *comm;
        Strings arguments;
} Process;

typedef LIST(Process) Processes;

/* Root's processes of these names on the host itself. Anybody can give a process any name, and a container's kubelet
 * or dkms is not this host's. */
int processes_named(const Root *root, const char *globs, Processes *ret);
