#pragma once

/* Runs helpers/way_back.py, which speaks to dpkg and rpm. Its verbs:
 *
 *   list      the installed packages, in whatever state
 *   save      puts a file of each wanted package into the folder, synced
 *   check     plans a rollback, and changes nothing
 *   restore   takes the package manager's lock, plans it and carries it out */

#include "host/upgrade/helper.h"
#include "host/upgrade/saved-set.h"

typedef struct BackRequest {
        const char *folder;     /* of the set */
        SavedPackages packages; /* that are in it */

        /* For "save". */
        Packages wanted;
        Strings caches;      /* folders that may have their files */
        const char *scratch; /* an empty folder */

        /* For "check" and "restore". */
        Packages unwanted;     /* these have to go */
        Packages removable;    /* these go if their dependencies no longer hold; no others ever do */
        const char *version;   /* of the saved driver */
        const char *abandoned; /* of the driver that the upgrade brought, or NULL */
        Packages installed;    /* as "list" gave them, when this request was planned */

        /* For "restore": see package-run.h. */
        const char *log, *marker;
} BackRequest;

typedef struct Unsaved {
        const char *name, *cause;
} Unsaved;

typedef struct BackReply {
        HelperOutcome outcome;
        const char *error; /* a clause; always set unless the outcome is HELPER_DONE */

        Packages installed;
        SavedPackages packages;
        LIST(Unsaved) unsaved;
} BackReply;

BackReply back_helper_ask(Arena *arena, const char *manager, const char *verb, const BackRequest *request,
                          usec_t timeout);
