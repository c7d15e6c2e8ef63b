#pragma once

/* A Reply on its way from a worker or a transient unit to the daemon. The form is private to one version, but for the
 * status and the detail: an operation outlives an upgrade of this package. */

#include "base/error.h"
#include "core/facts/reply.h"

const char *reply_format(Arena *arena, const Reply *reply);
int reply_parse(Arena *arena, const char *text, Reply *ret, Error *error);
