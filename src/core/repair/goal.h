#pragma once

/* The diagnosis says what the driver needs. This says what is to be done, given the settings and what was asked for. */

#include "core/facts/facts.h"
#include "core/repair/record.h"

typedef struct Goal {
        Remedy remedy;
        Options options;    /* the repair's, and what a plan has to know besides */
        const char *target; /* the version that it leads to */
        const char *cause;
} Goal;

/* Needs a verdict. An attempt that did not begin as an upgrade never becomes one. */
Goal goal_for(Arena *arena, const Facts *f, const Record *record);

static inline bool reboot_is_allowed(const Settings *settings, Options options) {
        return options.reboot || settings->reboot != REBOOT_NEVER;
}

static inline bool remedy_disturbs(Remedy remedy) {
        return remedy == REMEDY_RELOAD || remedy == REMEDY_REBOOT;
}
