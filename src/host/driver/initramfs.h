#pragma once

#include "host/probe.h"

/* Finds the version of the module in the next boot's initramfs, if there is one. Needs the modules. */
void probe_initramfs(const Probe *p);
int initramfs_rebuild(const char *release, const char *image, Error *error);
