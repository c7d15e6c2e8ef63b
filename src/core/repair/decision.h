#pragma once

/* What a step function has to work with. A step asks what is still missing, never what just happened, so running it
 * twice or after a crash is safe. It has no I/O, clock or log. */

#include "core/plan/plan.h"

typedef struct Decision {
        Arena *arena;
        const Facts *f;
        Record next;

        LIST(Action) actions;
        /* What it waits for, and what would end that. NULL while facts are on their way: the last reason stands. */
        const char *reason;
        const char *brief; /* for the Node instead, if the reason changes whenever another node moves */
        Blockers blockers;
        usec_t wake_at;     /* uptime at which to decide again even if no fact changes; 0 for never */
        const char *notice; /* for the journal and an Event */

        NodePatch patch; /* gathered into one write */
        bool patch_needs_record;
} Decision;

void want(Decision *d, Action action);
void wake_at(Decision *d, usec_t uptime);
/* The same for a time on the wall clock. The daemon decides again if that clock is set. */
void wake_on(Decision *d, usec_t realtime);
/* Whether that uptime has come. If not, the decision is made again when it has. */
bool reached(Decision *d, usec_t uptime);
/* Whether that much time has passed in this state. If not, the decision is made again when it has. */
bool expired(Decision *d, usec_t span);
/* Whether the pause after a setback is over. */
bool rested(Decision *d);

/* Names the wait and keeps the state. */
State stay(Decision *d, const char *format, ...) _printf_(2, 3);
/* The same while an action runs, quoting its last failure. */
State stay_for(Decision *d, Action action, const char *what);
/* Keeps the state and the last reason. */
State looking(Decision *d);

/* Ends the attempt with everything put back, to be tried again; or in `failed` if it is too late for that. */
State back_out(Decision *d, const char *format, ...) _printf_(2, 3);
State give_up(Decision *d, const char *format, ...) _printf_(2, 3);
/* Publishes how an attempt or a request ended. */
void conclude(Decision *d, Result result, const char *message);
/* Concludes, and forgets the repair. */
State finish(Decision *d, Result result, const char *message);

/* Each is true if the facts are there. Otherwise it has asked for them and named the wait. */
bool have_driver(Decision *d);
/* A driver with a verdict other than unknown. */
bool have_verdict(Decision *d);
/* Whether the system wants a reboot, if that is followed. The last look may be from before the policy said so. */
bool have_reboot_request(Decision *d);
bool have_usage(Decision *d);
bool have_source(Decision *d, const Source *source);
bool have_node(Decision *d);
/* For what sends no event, such as a process's end: often at first, seldom in a long wait. */
void poll_driver(Decision *d, usec_t shortest);
void poll_usage(Decision *d, usec_t shortest);
usec_t poll_interval(const Decision *d, usec_t shortest);

void edit_label(Decision *d, const char *key, const char *value);
void edit_annotation(Decision *d, const char *key, const char *value);
