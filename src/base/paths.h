#pragma once

/* systemd names these folders in the environment from version 240 on. */

#include "base/text.h"

#define CONFIGURATION_DIRECTORY "/etc/gpu-lockstep"

static inline const char *configuration_directory(void) {
        return or_else(getenv("CONFIGURATION_DIRECTORY"), CONFIGURATION_DIRECTORY);
}

#define CACHE_DIRECTORY "/var/cache/gpu-lockstep"

static inline const char *state_directory(void) {
        return or_else(getenv("STATE_DIRECTORY"), "/var/lib/gpu-lockstep");
}

static inline const char *runtime_directory(void) {
        return or_else(getenv("RUNTIME_DIRECTORY"), "/run/gpu-lockstep");
}
