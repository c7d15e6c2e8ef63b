#pragma once

/* Docker and Podman, through the API that they share. */

#include "base/error.h"
#include "core/facts/usage.h"

/* Asks the engines for the names of the users' containers. */
void containers_identify(Arena *arena, Usage *usage);
/* The handle is "ENGINE:ID". */
int container_set_running(const char *handle, bool running, Error *error);
/* Whether it has ended with an error of its own, and not because somebody stopped it. */
int container_has_failed(const char *handle, Error *error);
