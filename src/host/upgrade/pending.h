#pragma once

/* The file in which a survey leaves what waits behind the gate. While it is there, the gate is taken to be up. */

#include "base/codec.h"
#include "host/probe.h"

/* For a survey that must not count as current. */
#define PENDING_STAMP_NONE 0

extern const Schema pending_change_schema;

/* Changes with whatever could change a survey's result: packages, their lists, pins and the tools' settings. */
uint64_t pending_stamp(const Root *root);
/* Changes only with the installed packages. */
uint64_t package_database_stamp(const Root *root);

void probe_pending(const Probe *p);
int pending_write(const Pending *pending, uint64_t stamp, Error *error);
int pending_remove(Error *error);
