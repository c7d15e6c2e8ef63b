#pragma once

/* What dpkg and rpm know. Versions never come from here, but for Fabric Manager's, which is in no file's name. */

#include "host/probe.h"

/* Whether a package is upgraded in step with the driver. Names mislead: many with "nvidia" in them are not. */
bool package_moves_with_driver(const char *name);

/* Packages that a run left half installed, and Fabric Manager's version. */
void probe_packages(const Probe *p);

/* The package that a module's file came from, or NULL. */
const char *package_of_module(const Probe *p, const char *path, const char *version);
