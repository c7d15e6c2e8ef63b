#pragma once

/* A scheduler owns work on this host. Several may at once, and a lone host has none. Each is called in every repair, in
 * the order of the list, and does nothing where it has no part. Any member may be NULL. */

#include "core/repair/decision.h"

typedef struct Scheduler {
        /* Done once the facts are there that a plan reads. An error is such a fact. */
        StepFunction await_plan_facts;
        /* Before an attempt, on a plan with no blocker: asks whether its work could be moved, and moves none. */
        StepFunction rehearse;
        /* An attempt that disturbs begins. */
        void (*enlist)(Decision *d);
        /* Whether it has work to move off, which makes the attempt begin in `draining`. */
        bool (*has_work)(const Decision *d);

        /* Done once the facts are there that `loss` and the steps below read. */
        StepFunction await_facts;
        /* Why this is no longer the host that it enlisted, or NULL. */
        const char *(*loss)(const Decision *d);
        /* If a person has opened the host that it had closed, how: "uncordoned the node". Otherwise NULL. */
        const char *(*reopening)(const Decision *d);

        /* One for each of the steps with these names. All but `close` and `reopen` can rely on d->plan. An agent is
         * what the scheduler runs on every host, and brings back by itself. */
        StepFunction close;        /* takes no new work */
        StepFunction drain;        /* lets its jobs end by themselves, however long that takes */
        StepFunction evacuate;     /* moves off the work that is in the way */
        StepFunction pause_agents; /* stops those that can be told to stay away */
        StepFunction evict_agents; /* and at the last moment, those that come straight back */
        StepFunction reopen;       /* undoes all of that */

        /* For the guard: why the host is not clear for the record's operation, or NULL. */
        const char *(*blocker)(Arena *arena, const Facts *f, const Record *record);
        /* Whether `reopen` is what brings MIG instances back, so that validation must not wait for them. */
        bool (*restores_partitions)(const Decision *d);

        /* In `failed`: keeps the host closed; and forgets its progress when a retry leaves that state. */
        void (*keep_closed)(Decision *d);
        void (*reset)(Decision *d);
        /* Rebuilds its part of an attempt whose record was lost. */
        StepFunction recover;

        /* Before each decision, to take requests; and after one that keeps the state, to show it. */
        void (*listen)(Decision *d);
        void (*reconcile)(Decision *d);
} Scheduler;

typedef struct Schedulers {
        const Scheduler *const *items;
        size_t n;
} Schedulers;

/* In core/fleet/registry.c. */
extern const Schedulers schedulers;
