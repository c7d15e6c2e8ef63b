#pragma once

/* Making a missing module with DKMS or akmods. */

#include "host/probe.h"

/* The name under which DKMS knows that version's source in /usr/src, or NULL if there is none. */
const char *build_dkms_source(const Root *root, const char *version);
/* The line of a build's log that best says why it failed, or NULL. */
const char *build_first_error(Arena *arena, Strings lines);

/* The PATH of the packages' scripts under that package manager, which decides the compiler that DKMS uses. */
const char *build_search_path(Arena *arena, const char *manager);

Build build_probe(const Probe *p, const char *release, const char *version);
/* Its log is made before it begins and stays, so it is tried once for each kernel and version. */
int build_run(const Module *module, const char *version, Error *error);
int build_run_with_path(const Module *module, const char *version, const char *search_path, Error *error);
/* Removes the log of a build that has given the module, so that it can be built again when it is lost again. */
void build_forget(const char *release, const char *version);
