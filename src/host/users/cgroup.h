#pragma once

#include "core/facts/usage.h"

/* Traces a process to its pod, container, virtual machine and unit, from the text of /proc/PID/cgroup. */
void cgroup_trace(Arena *arena, const char *text, User *user);
