#pragma once

#include "core/repair/decision.h"

typedef struct Effects {
        /* Makes this the current record. Negative if it could not be put on disk. */
        int (*save)(const Record *record, void *userdata);
        /* Called for every wanted action each time, also if it is running already. */
        void (*act)(const Action *action, void *userdata);
        void *userdata;
} Effects;

/* Turns facts and a record into the next record and actions. After a change of state, decide again. */
Decision decide(Arena *arena, const Facts *f, const Record *record);

/* Decide, save, act: the one way in which anything happens. */
Decision reconcile(Arena *arena, const Facts *f, const Record *record, const Effects *effects);

/* Pods and budgets are watched only while a repair is wanted or under way. */
static inline bool record_needs_pods(const Record *record) {
        return record->state == STATE_FAILED ? record->repair.retry : record->state != STATE_IDLE;
}
