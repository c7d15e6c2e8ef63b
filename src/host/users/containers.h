#pragma once

#include "base/error.h"
#include "core/facts/usage.h"

/* The handle is the user_handle(). The arguments are the action's, which has Podman's options among them. */
int container_set_running(const char *handle, Strings arguments, bool running, Error *error);
/* Whether it has ended with an error of its own, and not because somebody stopped it. */
int container_has_failed(const char *handle, Strings arguments, Error *error);
