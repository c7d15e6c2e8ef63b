#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <sys/sysmacros.h>

#include "base/root.h"

#define LINKS_MAX 40
#define TEXT_MAX (64 * MEBIBYTE)

DEFINE_CLEANUP(DIR *, closedir)

const char *root_outer_path(const Root *root, const char *resolved) {
        return root_is_live(root) ? resolved : arena_printf(root->arena, "%s%s", root->folder, resolved);
}

static Sighting *sighting_find(const Root *root, const char *path) {
        FOREACH(sighting, *root->sightings)
                if (streq(sighting->path, path))
                        return sighting;
        return NULL;
}

/* lstat() and readlink() of a path whose folders are resolved. */
static int look(const Root *root, const char *path, Sighting *ret) {
        const char *outer = root_outer_path(root, or_else(path, "/"));
        Sighting seen = { .path = path };

        if (lstat(outer, &seen.st) < 0)
                return negative_errno();

        if (S_ISLNK(seen.st.st_mode)) {
                char target[PATH_MAX];

                ssize_t n = readlink(outer, target, sizeof target);
                if (n < 0)
                        return negative_errno();
                seen.link = arena_strndup(root->arena, target, (size_t) n);
        }

        if (root->sightings && !isempty(path) && !sighting_find(root, path))
                APPEND(root->arena, *root->sightings, seen);
        *ret = seen;
        return 0;
}

static const char *parent_of(Arena *arena, const char *path) {
        const char *slash = strrchr(path, '/');

        return arena_strndup(arena, path, slash ? (size_t) (slash - path) : 0);
}

int root_resolve(const Root *root, const char *path, const char **ret_path) {
        const char *done = "", *todo = path;
        unsigned links = 0;

        while (*(todo += strspn(todo, "/"))) {
                const char *name = arena_strndup(root->arena, todo, strcspn(todo, "/"));
                Sighting seen;

                todo += strlen(name);
                if (streq(name, "."))
                        continue;
                if (streq(name, "..")) {
                        done = parent_of(root->arena, done);
                        continue;
                }

                int r = look(root, arena_printf(root->arena, "%s/%s", done, name), &seen);
                if (r < 0)
                        return r;
                if (!seen.link) {
                        done = seen.path;
                        continue;
                }

                if (++links > LINKS_MAX)
                        return -ELOOP;
                if (seen.link[0] == '/')
                        done = "";
                todo = arena_printf(root->arena, "%s%s", seen.link, todo);
        }

        *ret_path = or_else(done, "/");
        return 0;
}

static int locate(const Root *root, const char *path, const char **ret_outer) {
        /* The kernel does it faster, unless the way there is of interest. */
        if (!root_is_live(root) || root->sightings) {
                int r = root_resolve(root, path, &path);
                if (r < 0)
                        return r;
        }

        *ret_outer = root_outer_path(root, path);
        return 0;
}

int root_stat(const Root *root, const char *path, struct stat *ret) {
        int r = locate(root, path, &path);
        if (r < 0)
                return r;

        return stat(path, ret) < 0 ? negative_errno() : 0;
}

bool root_exists(const Root *root, const char *path) {
        struct stat st;

        return root_stat(root, path, &st) >= 0;
}

int root_device(const Root *root, const char *path, dev_t *ret) {
        struct stat st = {};
        uint64_t major, minor;
        const char *line;

        int r = root_stat(root, path, &st);
        if (r < 0)
                return r;

        if (!S_ISCHR(st.st_mode)) {
                if (root_is_live(root) || root_read_line(root, path, &line) < 0)
                        return -ENODEV;

                Strings parts = text_split(root->arena, startswith(line, "c "), ":");
                if (parts.n != 2 || parse_number(parts.items[0], &major) < 0 ||
                    parse_number(parts.items[1], &minor) < 0)
                        return -ENODEV;
                st.st_rdev = makedev(major, minor);
        }

        root_keep_text(root, path, arena_printf(root->arena, "c %u:%u\n", major(st.st_rdev), minor(st.st_rdev)));
        *ret = st.st_rdev;
        return 0;
}

int root_readlink(const Root *root, const char *path, const char **ret_target) {
        const char *folder;
        Sighting seen;

        int r = root_resolve(root, parent_of(root->arena, path), &folder);
        if (r < 0)
                return r;

        r = look(root, arena_printf(root->arena, "%s/%s", streq(folder, "/") ? "" : folder, path_basename(path)),
                 &seen);
        if (r < 0)
                return r;
        if (!seen.link)
                return -EINVAL;

        *ret_target = seen.link;
        return 0;
}

int root_open(const Root *root, const char *path) {
        int r = locate(root, path, &path);

        return r < 0 ? r : file_open(path);
}

int root_list(const Root *root, const char *path, const char *globs, Strings *ret_names) {
        Strings names = {};
        const char *outer;

        int r = locate(root, path, &outer);
        if (r < 0)
                return r;

        _cleanup_(closedirp) DIR *dir = opendir(outer);
        if (!dir)
                return negative_errno();

        for (;;) {
                errno = 0;
                const struct dirent *entry = readdir(dir);
                if (!entry)
                        break;
                if (entry->d_name[0] != '.' && matches(entry->d_name, globs))
                        APPEND(root->arena, names, arena_strdup(root->arena, entry->d_name));
        }
        if (errno != 0)
                return negative_errno();

        strings_sort(names);
        if (root->sightings)
                FOREACH(name, names)
                        root_exists(root, arena_printf(root->arena, "%s/%s", path, *name));

        *ret_names = names;
        return 0;
}

Strings root_glob(const Root *root, const char *pattern) {
        Strings parts = text_split(root->arena, pattern, "/"), paths = {};

        APPEND(root->arena, paths, "");
        FOREACH(part, parts) {
                Strings deeper = {};

                FOREACH(path, paths) {
                        Strings names = {};

                        if (strpbrk(*part, "*?[ "))
                                root_list(root, or_else(*path, "/"), *part, &names);
                        else if (root_exists(root, arena_printf(root->arena, "%s/%s", *path, *part)))
                                APPEND(root->arena, names, *part);

                        FOREACH(name, names)
                                APPEND(root->arena, deeper, arena_printf(root->arena, "%s/%s", *path, *name));
                }
                paths = deeper;
        }
        return paths;
}

int root_read(const Root *root, const char *path, size_t limit, Bytes *ret) {
        _cleanup_(closep) int fd = root_open(root, path);

        return fd < 0 ? fd : fd_read_all(root->arena, fd, limit, ret);
}

void root_keep(const Root *root, const char *path, Bytes content) {
        if (!root->sightings || root_resolve(root, path, &path) < 0)
                return;

        Sighting *sighting = sighting_find(root, path);
        if (sighting)
                sighting->content = content;
}

void root_keep_text(const Root *root, const char *path, const char *text) {
        root_keep(root, path, (Bytes){ text, strlen(text) });
}

void root_note(const Root *root, const char *path, const char *text) {
        if (!root->sightings)
                return;

        /* As far as it exists, so that no part of it is a link. */
        const char *folder = parent_of(root->arena, path), *resolved = "";
        while (!isempty(folder) && root_resolve(root, folder, &resolved) < 0) {
                /* One that dangles could lead anywhere once it is laid out. */
                if (root_readlink(root, folder, &(const char *){ NULL }) >= 0)
                        return;
                folder = parent_of(root->arena, folder);
        }
        path = arena_printf(root->arena, "%s%s", streq(resolved, "/") ? "" : resolved, path + strlen(folder));

        if (!sighting_find(root, path))
                APPEND(root->arena, *root->sightings, { .path = path, .st.st_mode = S_IFREG });

        /* One package's list may be asked about several files. */
        Sighting *sighting = sighting_find(root, path);
        text = arena_printf(root->arena, "%s%s\n", or_else(sighting->content.data, ""), text);
        sighting->content = (Bytes){ text, strlen(text) };
}

int root_read_line(const Root *root, const char *path, const char **ret_line) {
        Bytes bytes;

        int r = root_read(root, path, MEBIBYTE, &bytes);
        if (r < 0)
                return r;

        *ret_line = text_trim(root->arena, arena_strndup(root->arena, bytes.data, strcspn(bytes.data, "\n")));
        root_keep_text(root, path, arena_printf(root->arena, "%s\n", *ret_line));
        return 0;
}

int root_grep(const Root *root, const char *path, const char *globs, Strings *ret_lines) {
        Strings kept = {};
        Bytes bytes;

        int r = root_read(root, path, TEXT_MAX, &bytes);
        if (r < 0)
                return r;

        Strings lines = text_split(root->arena, bytes.data, "\r\n");
        FOREACH(line, lines)
                if (matches(*line + strspn(*line, WHITESPACE), globs))
                        APPEND(root->arena, kept, text_trim(root->arena, *line));

        if (root->sightings)
                root_keep_text(root, path, arena_printf(root->arena, "%s\n", strings_join(root->arena, kept, "\n")));
        *ret_lines = kept;
        return 0;
}
