#pragma once

/* What downloaded packages hold, read without installing them or running their scripts. */

#include "host/room.h"

/* Gives the size of the packages' files in each folder. Unpacks into FOLDER/tree those packages that have the driver's
 * module, its source or its list of GPUs.
 *
 * That is done once for a set of packages. With another set, all that is in FOLDER is removed first. -ENOENT if a
 * program for it is missing. */
int contents_read(Arena *arena, Strings packages, const char *folder, Demands *ret_sizes, Error *error);
void contents_forget(const char *folder);

static inline const char *contents_tree(Arena *arena, const char *folder) {
        return arena_printf(arena, "%s/tree", folder);
}
