#pragma once

#include "core/repair/decision.h"

typedef struct Effects {
        /* Makes this the current record. Negative if it could not be put on disk. */
        int (*save)(const Record *record, void *userdata);
        /* Called for every wanted action each time, also if it is running already. */
        void (*act)(const Action *action, void *userdata);
        void *userdata;
} Effects;

/* Decide, save, act: the one way in which anything happens. */
Decision reconcile(Arena *arena, const Facts *f, const Record *record, const Effects *effects);
