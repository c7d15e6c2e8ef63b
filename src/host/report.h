#pragma once

#include "base/error.h"
#include "base/root.h"

/* Packs what was seen under a root as a .tar.gz. The file must not exist yet. */
int report_write(Sightings sightings, const char *path, Error *error);
