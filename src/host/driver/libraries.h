#pragma once

#include "host/probe.h"

/* The libraries that the dynamic linker would give a new process, if there were no bridge. */
void probe_libraries(const Probe *p);
/* A driver that the GPU Operator runs in a container. */
void probe_operator(const Probe *p);

#define LINKER_CACHE "/etc/ld.so.cache"

typedef struct LinkerEntry {
        const char *name, *path;
} LinkerEntry;

typedef LIST(LinkerEntry) LinkerEntries;

/* Those for this architecture. Of one name, the best comes first. */
int linker_cache_parse(Arena *arena, Bytes cache, LinkerEntries *ret);
/* The path in the cache that a new process would get, or NULL. */
const char *linker_first_choice(const Root *root, const char *soname);
/* Without the bridge's, and without CUDA's compat libraries and stubs. */
LinkerEntries linker_installed_libraries(const Root *root);
bool linker_lists_bridge(const Root *root);
