#pragma once

/* CDI specs name the driver's files one by one. On the bridge, they have to name the kept ones.
 *
 * Only specs in /run are written, so a boot undoes it all. One in /etc gets a copy there, which takes precedence. */

#include "host/bridge/kept.h"

int specs_redirect(Arena *arena, const KeptSet *set, Error *error);
int specs_put_back(Arena *arena, Error *error);
