#include <fcntl.h>
#include <sys/sendfile.h>

#include "base/file-context.h"
#include "base/log.h"
#include "host/bridge/keep.h"
#include "host/bridge/kept.h"
#include "host/bridge/originals.h"
#include "host/driver/smi.h"
#include "host/packages/transaction.h"
#include "host/room.h"
#include "host/upgrade/pending.h"

/* Copying stops well short of a full disk, which would harm the host's jobs and its next upgrade. */
#define RESERVE (1024 * MEBIBYTE)
#define READ_AND_RUN (S_IRWXU | S_IRGRP | S_IXGRP | S_IROTH | S_IXOTH)

static int copy_file(const char *from, const char *to, mode_t mode) {
        _cleanup_(closep) int input = file_open(from);
        if (input < 0)
                return input;

        _cleanup_(closep) int output = open(to, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
        if (output < 0)
                return negative_errno();

        /* It stands in for the installed file. The kernel, for one, loads a module only if it is labelled as one. */
        file_context_copy(from, to);

        ssize_t n;
        do
                n = sendfile(output, input, NULL, RESERVE);
        while (n > 0);

        if (n < 0 || fsync(output) < 0)
                return negative_errno();
        return 0;
}

/* A hard link has the mode, the owner and the SELinux label of the installed file, and we must not change those. Nor
 * must a restorecon that comes by the link's name. */
static bool may_link(const char *from, const struct stat *st, const char *to) {
        return kept_mode_is_safe(st) && !file_contexts_differ(from, to);
}

static int link_or_copy(Arena *arena, const char *from, const char *to, Error *error) {
        Demands demands = {};
        struct stat st;

        if (stat(from, &st) < 0)
                return fail(error, negative_errno(), "%s cannot be read: %m", from);

        if (may_link(from, &st, to) && link(from, to) == 0)
                return 0;

        APPEND(arena, demands, { KEPT_DIRECTORY, (uint64_t) st.st_size + RESERVE });
        int r = room_check(arena, demands, error);
        if (r < 0)
                return fail(error, r, "%s cannot be linked, and there is too little room for a copy: %s", from,
                            error->message);

        r = copy_file(from, to, st.st_mode & READ_AND_RUN);
        if (r < 0)
                return fail(error, r, "%s cannot be copied to %s: %s", from, to, describe_errno(r));
        return 0;
}

static int keep_file(Arena *arena, const Original *original, KeptSet *set, Error *error) {
        const char *path = arena_printf(arena, "%s/%s", kept_folder(arena, set->version), original->name);
        struct stat st;

        int r = mkdir_parents(path);
        if (r < 0)
                return fail(error, r, "the folder of %s cannot be made: %s", path, describe_errno(r));

        /* An earlier run may have been cut off. */
        unlink(path);

        r = link_or_copy(arena, original->path, path, error);
        if (r < 0)
                return r;
        if (stat(path, &st) < 0)
                return fail(error, negative_errno(), "%s cannot be read: %m", path);

        APPEND(arena, set->files, { original->name, (uint64_t) st.st_size, usec_from_timespec(st.st_mtim) });
        return 0;
}

static int make_aliases(Arena *arena, const Original *library, const char *version, Error *error) {
        FOREACH(alias, library->aliases) {
                const char *path = arena_printf(arena, "%s/lib/%s", kept_folder(arena, version), *alias);

                int r = symlink_install(path_basename(library->name), path);
                if (r < 0 && r != -EEXIST)
                        return fail(error, r, "the link %s cannot be made: %s", path, strerror(-r));
        }
        return 0;
}

static bool is_kept(const KeptSet *set, const Original *original) {
        FOREACH(file, set->files)
                if (streq(path_basename(file->name), path_basename(original->name)))
                        return true;
        return false;
}

static int add_files(const Probe *p, KeptSet *set, Error *error) {
        uint64_t stamp = package_database_stamp(p->root);
        Originals originals = originals_find(p);

        FOREACH(original, originals) {
                int r = is_kept(set, original) ? 0 : keep_file(p->arena, original, set, error);
                if (r < 0)
                        return r;

                r = make_aliases(p->arena, original, set->version, error);
                if (r < 0)
                        return r;
        }

        if (!kept_find(set, "lib/libnvidia-ml.so.*"))
                return fail(error, -ENOENT, "the linker's cache has no libnvidia-ml.so.%s", set->version);

        probe_transaction(p);
        if (p->facts->transaction.sign || package_database_stamp(p->root) != stamp)
                return fail(error, -EAGAIN, "packages were changed while the files were being kept");
        return 0;
}

static void remove_added(Arena *arena, const KeptSet *set, size_t n_before) {
        const char *folder = kept_folder(arena, set->version);

        if (n_before == 0)
                kept_retain(NULL);
        for (size_t i = n_before; i < set->files.n; i++)
                unlink(arena_printf(arena, "%s/%s", folder, set->files.items[i].name));
}

int keep_driver(const Probe *p, Error *error) {
        KeptSet set = { .version = p->facts->loaded };

        assert(driver_is_in_step(p->facts));

        int r = kept_read(p->root, set.version, &set, error);
        if (r == -EIO)
                return r;

        /* The folder is not emptied first: it may have the only copy of a file whose package was upgraded early. */
        bool is_damaged = r < 0 && r != -ENOENT;
        if (is_damaged)
                log_warning("Keeping driver %s anew: %s.", set.version, error->message);

        const KeptSet before = set;

        r = add_files(p, &set, error);
        if (r < 0 && !is_damaged)
                remove_added(p->arena, &set, before.files.n);
        if (r < 0)
                return r;

        if (before.files.n == 0 || before.smi_status != 0)
                set.smi_status = smi_status(p);
        if (set.files.n == before.files.n && set.smi_status == before.smi_status)
                return 0;

        return kept_write(p->arena, &set, error);
}
