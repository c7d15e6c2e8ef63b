#pragma once

/* Which steps an attempt takes. */

#include "core/repair/record.h"

typedef struct Route {
        Remedy remedy;
        bool installs;   /* the packages behind the gate */
        bool rolls_back; /* with `installs`: the saved packages instead */
        bool drains;     /* false if the schedulers' jobs have ended already */
        bool evacuates;  /* false if no scheduler has work on the host */
} Route;

/* From the beginning of an attempt to its end. */
Steps steps_for_route(Arena *arena, Route route);
/* For a driver that needs no change any more. */
Steps steps_from_validation(Arena *arena);
/* For giving the host back as it is. */
Steps steps_from_restoration(Arena *arena);

/* Whether a stored list can be run: it is in the order of the enum, and has the steps that others rely on. */
bool steps_are_in_order(Steps steps);

/* The step must not have been passed. */
void attempt_drop_step(Arena *arena, Attempt *attempt, Step step);
