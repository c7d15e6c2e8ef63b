#pragma once

#include "host/probe.h"

/* The major that a node of this path should have, or 0 if its module is not loaded or it is not the driver's. */
unsigned device_major(const Root *root, const char *path);

/* Finds device nodes whose major number the driver no longer has. */
void probe_device_nodes(const Probe *p);

/* Makes this machine's device nodes and their links in /dev/char fit the loaded modules. */
int devices_refresh(Error *error);
/* Makes only the links, for the nodes that are there and are right. */
int devices_link(Error *error);
