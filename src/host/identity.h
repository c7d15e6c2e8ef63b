#pragma once

#include "base/arena.h"

/* "HOSTNAME-0123456789ab": a name for this host that people can read, and that differs from its namesakes'. */
const char *host_identify(Arena *arena);
