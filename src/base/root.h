#pragma once

#include <sys/stat.h>

#include "base/file.h"
#include "base/text.h"

#define GREP_FILE_MAX (64 * MEBIBYTE)

/* A file, folder or link that was accessed under a root. A report rebuilds the tree from these. */
typedef struct Sighting {
        const char *path; /* with no link in its folders */
        struct stat st;
        const char *link;
        Bytes content; /* only what the reader chose to keep */
} Sighting;

typedef LIST(Sighting) Sightings;

/* The cache has what was read from modules and initramfs images, which take seconds to unpack. */
typedef enum CacheUse { CACHE_READ, CACHE_FILL, CACHE_IGNORE } CacheUse;

/* A host's files: this machine's, or a copy in a folder. Paths are absolute as that host would see them, and links
 * are followed inside the folder. Results live in the arena. */
typedef struct Root {
        Arena *arena;
        const char *folder; /* NULL for this machine */
        CacheUse cache;
        Sightings *sightings; /* NULL unless a report is being made */
} Root;

static inline bool root_is_live(const Root *root) {
        return !root->folder;
}

/* The same files, for reads that do not belong in a report. */
static inline Root root_unrecorded(const Root *root, Arena *arena) {
        return (Root){ .arena = arena, .folder = root->folder, .cache = root->cache };
}

static inline bool errno_is_absent(int r) {
        return r == -ENOENT || r == -ENOTDIR;
}

/* Follows every link. The result is a path on that host. */
int root_resolve(const Root *root, const char *path, const char **ret_path);
/* Where a resolved path lies on this machine, for a library that opens files itself. */
const char *root_outer_path(const Root *root, const char *resolved);

int root_stat(const Root *root, const char *path, struct stat *ret);
bool root_exists(const Root *root, const char *path);
/* The number of a character device. In a folder, a file that says "c MAJOR:MINOR" is one too: only root could unpack
 * a real one from a report. */
int root_device(const Root *root, const char *path, dev_t *ret);
int root_readlink(const Root *root, const char *path, const char **ret_target);
int root_open(const Root *root, const char *path);
/* The names that match the globs, sorted. */
int root_list(const Root *root, const char *path, const char *globs, Strings *ret_names);
/* The paths that match a pattern with globs in any of its parts. Folders that cannot be read add nothing. */
Strings root_glob(const Root *root, const char *pattern);

/* A report gets an empty file for what is read this way, unless the reader calls root_keep(). */
int root_read(const Root *root, const char *path, size_t limit, Bytes *ret);
void root_keep(const Root *root, const char *path, Bytes content);
void root_keep_text(const Root *root, const char *path, const char *text);
/* Gives a report a file that the host may lack, for what was learnt by running a program. */
void root_note(const Root *root, const char *path, const char *text);

/* These two put what they return in the report. */
int root_read_line(const Root *root, const char *path, const char **ret_line);
/* The lines that match the globs once trimmed. A ? stands for a space there. */
int root_grep(const Root *root, const char *path, const char *globs, Strings *ret_lines);
