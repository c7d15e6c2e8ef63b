#pragma once

/* The driver's reports of faults, "Xids", in the kernel's log. */

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"

/* Whether the line reports an Xid that is the driver's or the GPU's fault, and not an application's. */
bool xid_line_blames_driver(const char *line);
/* The first such line since that uptime in this boot, or NULL. It asks the journal, as the service may not read the
 * kernel's own buffer. */
int xid_find(Arena *arena, usec_t since, const char **ret, Error *error);
