#include "host/bridge/kept.h"
#include "base/codec.h"
#include "base/log.h"

#define FORMAT 1

#define SELF KeptFile
static const Schema file_schema = SCHEMA(STRING(name), NUMBER(size), NUMBER(modified));
#undef SELF

#define SELF KeptSet
static const Schema set_schema = SCHEMA(STRING(version), OBJECTS(files, file_schema), NUMBER(smi_status));
#undef SELF

const char *kept_folder(Arena *arena, const char *version) {
        return arena_printf(arena, KEPT_DIRECTORY "/%s", version);
}

static const char *list_path(Arena *arena, const char *version) {
        return arena_printf(arena, "%s/kept.json", kept_folder(arena, version));
}

const KeptFile *kept_find(const KeptSet *set, const char *globs) {
        FOREACH(file, set->files)
                if (matches(file->name, globs))
                        return file;
        return NULL;
}

bool kept_mode_is_safe(const struct stat *st) {
        return st->st_uid == 0 && !(st->st_mode & (S_ISUID | S_ISGID | S_IWGRP | S_IWOTH));
}

/* A hard link shares its content and its mode with the installed file, which an installer may write over. */
static int check_file(const Root *root, const char *folder, const KeptFile *file, Error *error) {
        const char *path = arena_printf(root->arena, "%s/%s", folder, or_else(file->name, ""));
        struct stat st;

        int r = root_stat(root, path, &st);
        if (r < 0)
                return fail(error, errno_is_absent(r) ? -ESTALE : -EIO, "the kept file %s cannot be read: %s", path,
                            describe_errno(r));

        /* A report has neither the content nor the owners. */
        if (!root_is_live(root))
                return 0;

        if ((uint64_t) st.st_size != file->size || usec_from_timespec(st.st_mtim) != file->modified)
                return fail(error, -ESTALE, "the kept file %s has been written over", path);
        if (!kept_mode_is_safe(&st))
                return fail(error, -ESTALE, "the kept file %s has become setuid, or writable by others than root",
                            path);
        return 0;
}

int kept_read(const Root *root, const char *version, KeptSet *ret, Error *error) {
        const char *path = list_path(root->arena, version);
        KeptSet set = {};
        Bytes text;

        int r = root_read(root, path, MEBIBYTE, &text);
        if (errno_is_absent(r))
                return fail(error, -ENOENT, "nothing was kept of driver %s", version);
        if (r < 0)
                return fail(error, -EIO, "%s cannot be read: %s", path, describe_errno(r));
        root_keep(root, path, text);

        r = codec_parse(root->arena, &set_schema, FORMAT, text, &set, error);
        if (r < 0)
                return fail(error, -EBADMSG, "%s cannot be read: %s", path, error->message);
        if (!streq(set.version, version))
                return fail(error, -EBADMSG, "%s is for another version", path);

        FOREACH(file, set.files) {
                r = check_file(root, kept_folder(root->arena, version), file, error);
                if (r < 0)
                        return r;
        }

        *ret = set;
        return 0;
}

int kept_write(Arena *arena, const KeptSet *set, Error *error) {
        const char *path = list_path(arena, set->version);

        int r = file_install(path, codec_format(arena, &set_schema, FORMAT, set), 0644);
        if (r < 0)
                return fail(error, r, "%s cannot be written: %s", path, describe_errno(r));
        return 0;
}

void kept_remove_unsafe(const Root *root, const char *version) {
        Strings paths = root_glob(root, arena_printf(root->arena, "%s/*/*", kept_folder(root->arena, version)));
        struct stat st;

        FOREACH(path, paths) {
                if (lstat(*path, &st) < 0 || !S_ISREG(st.st_mode) || kept_mode_is_safe(&st))
                        continue;

                log_warning("Removing %s, which has become setuid, or writable by others than root.", *path);
                unlink(*path);
        }
}

void kept_retain(const char *version) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        Strings folders = root_glob(&(Root){ .arena = arena }, KEPT_DIRECTORY "/*");

        FOREACH(folder, folders)
                if (!streq(path_basename(*folder), version))
                        tree_remove(*folder);

        /* These fail while something is kept. */
        rmdir(KEPT_DIRECTORY);
        rmdir(KEPT_PARENT);
}
