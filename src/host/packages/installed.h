#pragma once

/* What dpkg and rpm know. The only versions that come from here are Fabric Manager's and IMEX's, which are in no
 * file's name. */

#include "core/diagnose/packages.h"
#include "host/probe.h"

/* Packages that a run left half installed, and those two versions. */
void probe_packages(const Probe *p);

/* The package that a module's file came from, or NULL. */
const char *package_of_module(const Probe *p, const char *path, const char *version);
/* Only the name of the package that lists the file, or NULL. */
const char *package_of_file(const Probe *p, const char *path);
