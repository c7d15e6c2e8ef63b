#pragma once

#include "host/probe.h"

/* Finds the version of the module in the next boot's initramfs, if there is one. Needs the modules. With no
 * image, it is the one in /boot that is named after the kernel. */
void probe_initramfs(const Probe *p, const char *image);
int initramfs_rebuild(const char *release, const char *image, Error *error);
