#pragma once

/* Puts the bridge up and takes it down. The caller holds the lock of tend.c. */

#include "host/bridge/kept.h"
#include "host/probe.h"

/* Does what is still missing. After a failure, part of it may be up. */
int bridge_put_up(const Probe *p, const KeptSet *set, Error *error);
/* Whether a job that starts now would get libraries that answer as they did before the upgrade. */
int bridge_test(const Probe *p, const KeptSet *set, Error *error);

/* The one step that ends it for new processes, since the linker then falls back on its default folders. */
void bridge_unlink(void);
int bridge_link(Arena *arena, const char *version, Error *error);

/* All but the file in /etc/ld.so.conf.d, by which the next boot knows that something may be left to mend. */
int bridge_take_down(Arena *arena, Error *error);
int bridge_forget(Error *error);
