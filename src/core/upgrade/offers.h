#pragma once

/* Which version of the driver to take of those on offer, and what to ask the package manager for to get it. */

#include "core/diagnose/packages.h"
#include "core/upgrade/ages.h"
#include "core/upgrade/choice.h"

/* A version of a package that the administrator's pins, holds and origins allow, and that is not installed. */
typedef struct Offer {
        const char *name, *version;
        bool older;      /* than the installed one */
        bool automatic;  /* the automatic tool would take it by itself, and not only as a dependency */
        Strings depends; /* the names of those of the driver's packages that it needs */
} Offer;

/* The versions of one name are newest first. */
typedef LIST(Offer) Offers;

typedef struct Market {
        Packages gated;
        const char *installed; /* the driver's version */
        Offers offers;
        Strings tied; /* other packages that cannot move without the gated ones */
} Market;

typedef struct Selection {
        const char *take; /* NULL to keep the installed version */
        const char *held; /* a version that would be taken, if it were not rejected or too young */
        bool too_young;   /* why it is held */
        usec_t ripe_at;
        const char *blocker;
} Selection;

/* Requests are "NAME", "NAME=VERSION", or either after "OLD>" to replace another package. */
typedef struct PackageRequest {
        Strings required;
        Strings optional; /* left out where they do not resolve */
        Strings pins;     /* "NAME=VERSION": the only version to take, if that package is needed; or "NAME=none" */
        bool downgrade;
} PackageRequest;

/* Every version of the driver that has a package on offer, newest first. */
Strings market_versions(Arena *arena, const Market *market);
Selection market_select(Arena *arena, const Market *market, const Choice *choice, const Ages *ages);
/* For the installed version too, which gives the changes that keep it. */
PackageRequest market_request(Arena *arena, const Market *market, const char *version);
/* Whether the choice lets the gate install that version now. */
bool choice_permits(const Choice *choice, const Ages *ages, const char *version);
