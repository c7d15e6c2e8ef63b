#pragma once

/* A saved set on disk: saved/VERSION in the state directory, with the packages' files and set.json. That file is
 * written last, so a folder without it is no set. A second revision of a version is in saved/REVISION. */

#include "base/codec.h"
#include "base/root.h"
#include "core/diagnose/revision.h"

typedef struct SavedPackage {
        const char *name, *version;
        const char *file; /* its name in the set's folder */
        const char *sha256;
        uint64_t size;
        bool automatic;     /* apt's mark */
        bool spare;         /* no part of the driver, so it is installed again only if a dependency needs that */
        bool optional;      /* the driver works without it, so it stays out if its dependencies cannot be met */
        const char *kernel; /* the release that it is for, or NULL */
} SavedPackage;

typedef LIST(SavedPackage) SavedPackages;

/* How a kernel gets a module of the saved version. */
typedef enum ModuleSource {
        MODULES_PRECOMPILED, /* only the set's `kernels` do */
        MODULES_BUILT,       /* any kernel with headers does */
        MODULES_UNIVERSAL,   /* one package serves every kernel, as RHEL's kABI allows */
} ModuleSource;

/* set.json. The names of these members are its keys. */
typedef struct SavedSet {
        const char *version;
        const char *manager; /* "apt", "dnf" or "zypper" */
        usec_t time;
        uint64_t stamp; /* of all that it was made from; 0 if a package is left to be saved */
        SavedPackages packages;

        ModuleSource modules;
        Strings kernels;         /* that had the module; unless it is built, only the running one and the next boot's */
        const char *bare_kernel; /* the next boot's, if it had none */

        /* The upgrade that was pending when it was last saved. */
        const char *upgrade_version;
        Changes upgrade;

        /* What the last dry run of a rollback found, and the pending_stamp() for which that holds. */
        const char *blocker;
        uint64_t checked;

        /* Not in set.json. */
        const char *name; /* of its folder */
        const char *revision;
} SavedSet;

typedef LIST(SavedSet) SavedSets;

extern const Schema saved_package_schema;

const char *saved_set_folder(Arena *arena, const char *name);
const SavedPackage *saved_set_find(const SavedSet *set, const char *name);

/* It reads only set.json. */
int saved_set_read(const Root *root, const char *name, SavedSet *ret, Error *error);
/* Whether each file is there, in its size. */
bool saved_set_is_complete(const Root *root, const SavedSet *set);
/* The complete ones. Whatever cannot be read adds nothing. */
SavedSets saved_sets(const Root *root);

int saved_set_write(Arena *arena, const SavedSet *set, Error *error);
/* Removes the files that set.json does not list, and the whole folder if there is no set in it. */
void saved_set_tidy(Arena *arena, const char *name);
/* Removes the sets in all other folders. */
void saved_sets_retain(Arena *arena, Strings names);
