#pragma once

/* A coordinator limits how many hosts are out of service, by giving out slots. A lone host has none. Each is called for
 * every repair that disturbs, and does nothing where it has no part. Any member may be NULL. */

#include "core/repair/decision.h"

typedef struct Coordinator {
        /* In `waiting`. The first spares a host in a long queue the making of a plan. */
        StepFunction await_turn;
        StepFunction acquire;
        /* The attempt begins: notes in it the slot that was acquired. */
        void (*enlist)(Decision *d);

        /* Done once the facts are there that `loss` and `commit` read. */
        StepFunction await_facts;
        /* Why the attempt no longer has its permission, or NULL. */
        const char *(*loss)(const Decision *d);

        /* Just before the driver is changed. From here on, a host that goes silent counts as a failure. */
        StepFunction commit;
        /* During a wait of any length, so that a committed slot does not count as one. */
        void (*renew)(Decision *d);
        StepFunction release;

        /* For the guard: why the record's operation may not go ahead, or NULL. */
        const char *(*blocker)(Arena *arena, const Facts *f, const Record *record);
        /* Finds the slot of an attempt whose record was lost. */
        StepFunction recover;
        /* Before each decision: takes what other hosts have found out. */
        void (*listen)(Decision *d);
        /* After each decision that keeps the state: reports a failure, and gives up slots that are not needed. */
        void (*reconcile)(Decision *d);
} Coordinator;

typedef struct Coordinators {
        const Coordinator *const *items;
        size_t n;
} Coordinators;

/* In core/fleet/registry.c. */
extern const Coordinators coordinators;
