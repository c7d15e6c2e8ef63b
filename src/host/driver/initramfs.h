#pragma once

#include "host/probe.h"

/* The image that is named after that kernel, or NULL. */
const char *initramfs_in_boot(const Probe *p, const char *release);

/* Finds the version of the module in the next boot's initramfs, if there is one. Needs the modules. With no
 * image, it is the one in /boot that is named after the kernel. */
void probe_initramfs(const Probe *p, const char *image);
int initramfs_rebuild(const char *release, const char *image, Error *error);
