#pragma once

/* Which version of the driver to take of those on offer, and what to ask the package manager for to get it.
 *
 * A survey begins with the package manager's offers, which make a Market together with what is installed.
 * market_select() takes the newest version that fits Version=, has been on offer for MinAge= and is not rejected. This
 * is where a rejected driver stays out: the daemon passes its rejections in the Choice. market_request() then names the
 * packages of that version. The package manager resolves the request into changes, and judge.h says whether they are
 * safe. The survey itself is src/host/upgrade/gate.c. */

#include "base/clock.h"
#include "base/text.h"
#include "core/upgrade/choice.h"
#include "core/upgrade/packages.h"

typedef struct Moment {
        usec_t wall;
        usec_t uptime; /* CLOCK_BOOTTIME */
        const char *boot_id;
} Moment;

typedef struct Age {
        const char *version;
        usec_t age;
} Age;

/* How long each version of the driver has been on offer to this host, for MinAge=. */
typedef struct Ages {
        Moment at;
        LIST(Age) versions;
} Ages;

/* Brings the ages to that moment, and adds the versions that are new. One that is withdrawn keeps its age. */
void ages_advance(Arena *arena, Ages *ages, Moment now, Strings on_offer);
/* 0 for a version that was never seen. */
usec_t ages_find(const Ages *ages, const char *version);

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

/* Requests are "NAME", "NAME=VERSION", or either after "OLD>" to replace another package. "-NAME=VERSION" is
 * a removal. */
typedef struct PackageRequest {
        Strings required;
        Strings optional; /* left out where they do not resolve; a removal, where the package is in use */
        Strings pins;     /* "NAME=VERSION": the only version to take, if that package is needed; or "NAME=none" */
        bool downgrade;
} PackageRequest;

/* The installed packages that say which versions of the driver are on offer, and from which origin. The other parts
 * follow them, so that a Fabric Manager with no branch in its name cannot lead the host into another branch. */
Strings market_anchors(Arena *arena, const Market *market);
/* Every version of the driver that has a package on offer, newest first. */
Strings market_versions(Arena *arena, const Market *market);
Selection market_select(Arena *arena, const Market *market, const Choice *choice, const Ages *ages);
/* For the installed version too, which gives the changes that keep it. */
PackageRequest market_request(Arena *arena, const Market *market, const char *version);
/* Whether the choice lets the gate install that version now. */
bool choice_permits(const Choice *choice, const Ages *ages, const char *version);
