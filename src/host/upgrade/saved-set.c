#include "host/upgrade/saved-set.h"
#include "base/paths.h"
#include "host/upgrade/manager.h"
#include "host/upgrade/pending.h"

#define FORMAT 1
#define MANIFEST "set.json"
#define MANIFEST_MAX (4 * MEBIBYTE)

extern const Names module_source_names;
DEFINE_NAMES(module_source_names, "precompiled", "built", "universal");

#define SELF SavedPackage
const Schema saved_package_schema = SCHEMA(STRING(name), STRING(version), STRING(file), STRING(sha256), NUMBER(size),
                                           BOOL(automatic), BOOL(spare), BOOL(optional), STRING(kernel));
#undef SELF

#define SELF SavedSet
static const Schema set_schema =
        SCHEMA(STRING(version), STRING(manager), NUMBER(time), NUMBER(stamp), OBJECTS(packages, saved_package_schema),
               ENUM(modules, module_source_names), STRINGS(kernels), STRING(bare_kernel), STRING(upgrade_version),
               OBJECTS(upgrade, pending_change_schema), STRING(blocker), NUMBER(checked));
#undef SELF

static const char *sets_folder(Arena *arena) {
        return arena_printf(arena, "%s/saved", state_directory());
}

const char *saved_set_folder(Arena *arena, const char *name) {
        return arena_printf(arena, "%s/%s", sets_folder(arena), name);
}

static const char *path_in_set(Arena *arena, const char *name, const char *file) {
        return arena_printf(arena, "%s/%s", saved_set_folder(arena, name), file);
}

const SavedPackage *saved_set_find(const SavedSet *set, const char *name) {
        FOREACH(package, set->packages)
                if (streq(package->name, name))
                        return package;
        return NULL;
}

/* The codec leaves a missing member NULL. */
static bool is_well_formed(const SavedSet *set, const char *version) {
        if (!streq(set->version, version) || !manager_find(set->manager) || set->packages.n == 0)
                return false;

        FOREACH(package, set->packages) {
                if (!package->name || !package->version || !package->sha256)
                        return false;
                if (isempty(package->file) || strchr(package->file, '/'))
                        return false;
        }

        FOREACH(change, set->upgrade)
                if (!change->name)
                        return false;
        return true;
}

static const char *revision_of(Arena *arena, const SavedSet *set) {
        Packages packages = {};

        FOREACH(package, set->packages)
                APPEND(arena, packages, { .name = package->name, .version = package->version });
        return packages_revision(arena, packages, set->version);
}

int saved_set_read(const Root *root, const char *name, SavedSet *ret, Error *error) {
        SavedSet set = {};
        Error cause;
        Bytes text;

        if (!name_is_valid(name))
                return fail(error, -EINVAL, "%s is no version of the driver", name);

        const char *path = path_in_set(root->arena, name, MANIFEST);
        int r = root_read(root, path, MANIFEST_MAX, &text);
        if (r < 0)
                return fail(error, r, "cannot read %s: %s", path, describe_errno(r));

        r = codec_parse(root->arena, &set_schema, FORMAT, text, &set, &cause);
        if (r < 0)
                return fail(error, r, "cannot read %s: %s", path, cause.message);
        if (!is_well_formed(&set, name_version(root->arena, name)))
                return fail(error, -EBADMSG, "%s is damaged", path);

        set.name = name;
        set.revision = revision_of(root->arena, &set);

        *ret = set;
        return 0;
}

bool saved_set_is_complete(const Root *root, const SavedSet *set) {
        FOREACH(package, set->packages) {
                struct stat st;

                int r = root_stat(root, path_in_set(root->arena, set->name, package->file), &st);
                if (r < 0 || (uint64_t) st.st_size != package->size)
                        return false;
        }
        return true;
}

static Strings names_in(const Root *root, const char *folder) {
        Strings names = {};

        root_list(root, folder, "*", &names);
        return names;
}

SavedSets saved_sets(const Root *root) {
        const Root quiet = root_unrecorded(root, root->arena);
        Strings names = names_in(&quiet, sets_folder(root->arena));
        SavedSets sets = {};

        FOREACH(name, names) {
                SavedSet set;

                int r = saved_set_read(&quiet, *name, &set, &(Error){});
                if (r >= 0 && saved_set_is_complete(&quiet, &set))
                        APPEND(root->arena, sets, set);
        }
        return sets;
}

int saved_set_write(Arena *arena, const SavedSet *set, Error *error) {
        const char *path = path_in_set(arena, set->name, MANIFEST);

        /* The files have to outlast a power cut before the list of them does. */
        int r = tree_sync(sets_folder(arena));
        if (r < 0)
                return fail(error, r, "cannot sync %s: %s", sets_folder(arena), describe_errno(r));

        r = file_replace(path, codec_format(arena, &set_schema, FORMAT, set), 0644);
        if (r < 0)
                return fail(error, r, "cannot write %s: %s", path, describe_errno(r));
        return 0;
}

static void remove_set(Arena *arena, const char *name) {
        unlink(path_in_set(arena, name, MANIFEST));
        tree_remove(saved_set_folder(arena, name));
}

void saved_set_tidy(Arena *arena, const char *name) {
        const Root *root = &(Root){ .arena = arena };
        Strings files = names_in(root, saved_set_folder(arena, name));
        Strings listed = {};
        SavedSet set;

        int r = saved_set_read(root, name, &set, &(Error){});
        if (r == -ENOENT)
                remove_set(arena, name);
        if (r < 0)
                return;

        APPEND(arena, listed, MANIFEST);
        FOREACH(package, set.packages)
                APPEND(arena, listed, package->file);

        FOREACH(file, files)
                if (!strings_contain(listed, *file))
                        unlink(path_in_set(arena, name, *file));
}

void saved_sets_retain(Arena *arena, Strings names) {
        Strings found = names_in(&(Root){ .arena = arena }, sets_folder(arena));

        FOREACH(name, found)
                if (!strings_contain(names, *name))
                        remove_set(arena, *name);

        if (names.n == 0)
                rmdir(sets_folder(arena));
}
