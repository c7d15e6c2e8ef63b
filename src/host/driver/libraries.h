#pragma once

#include "host/probe.h"

/* The libraries that the dynamic linker would give a new process. */
void probe_libraries(const Probe *p);
/* A driver that the GPU Operator runs in a container. */
void probe_operator(const Probe *p);

/* The paths that the linker's cache lists for a soname on this architecture, best first. */
int linker_cache_lookup(Arena *arena, Bytes cache, const char *soname, Strings *ret_paths);
