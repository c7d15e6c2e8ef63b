#pragma once

/* All that changes the kept files or the bridge on this machine. One runs at a time. */

#include "base/error.h"
#include "base/text.h"

/* Keeps the loaded driver if it is the installed one, and drops any other. Then it puts the bridge up if the request
 * begins with "up", and takes it down otherwise. Why it cannot go up or be updated is stored, and is no error here. */
int bridge_sync(const char *request, Error *error);

/* Regenerates the stale CDI specs, with the bridge up or down. The loaded driver has to be the installed one. */
int bridge_regenerate_specs(Error *error);
/* After a boot or a reload by hand: ends the bridge of a module that is gone, and regenerates stale CDI specs. */
int bridge_mend(Error *error);
/* Leaves nothing, as for the removal of our package. */
int bridge_remove(Error *error);

/* modules_unload(), with no moment at which a process could get the old libraries and the new module. If nothing was
 * unloaded, the bridge stays up. */
int bridge_unload_modules(Arena *arena, Strings *names, Error *error);
/* Before an install on a drained host. The kept files stay. */
int bridge_end(Error *error);
