#include "host/upgrade/way-back.h"
#include "base/paths.h"
#include "host/observe.h"
#include "host/packages/transaction.h"
#include "host/upgrade/package-run.h"
#include "host/upgrade/pending.h"
#include "host/upgrade/way-back-plan.h"

void probe_way_back(const Probe *p) {
        SavedSets sets = saved_sets(p->root);

        FOREACH(set, sets) {
                Saved saved = {
                        .version = set->version,
                        .revision = set->revision,
                        .time = set->time,
                        .needs_reboot = !back_serves_kernel(p, set, p->facts->disk.release),
                        .blocker = back_kernel_blocker(p, set),
                };

                if (!saved.blocker && set->blocker && set->checked == pending_stamp(p->root))
                        saved.blocker = set->blocker;
                APPEND(p->arena, p->facts->saved, saved);
        }
}

Strings way_back_kernels(const Probe *p) {
        SavedSets sets = saved_sets(p->root);
        Strings releases = {};

        FOREACH(set, sets) {
                if (set->modules != MODULES_PRECOMPILED)
                        continue;

                FOREACH(release, set->kernels)
                        strings_add(p->arena, &releases, *release);
        }
        return releases;
}

/* What only the upgrade needed makes room for the rollback, which may be due to a full disk. */
static void drop_downloads(const Root *root) {
        Strings files = root_glob(root, CACHE_DIRECTORY "/apt/*.deb");

        strings_extend(root->arena, &files, root_glob(root, CACHE_DIRECTORY "/dnf/*/packages/*.rpm"));
        FOREACH(file, files)
                unlink(*file);
}

static Status install_set(const Probe *p, const SavedSet *set, Error *error) {
        PackageRun run;

        BackReply reply = back_helper_ask(p->arena, set->manager, "list", &(BackRequest){}, PACKAGE_QUERY_TIMEOUT);
        if (reply.outcome != HELPER_DONE)
                return fail(error, STATUS_REFUSED, "%s", reply.error);

        drop_downloads(p->root);

        int r = package_run_prepare(p->arena, "rollback", &run, error);
        if (r < 0)
                return STATUS_REFUSED;

        BackRequest request = back_request(p, set, reply.installed);
        request.log = run.log;
        request.marker = run.marker;

        reply = back_helper_ask(p->arena, set->manager, "restore", &request, USEC_INFINITY);
        return package_run_finish(p->arena, &run, reply.outcome, reply.error, error);
}

/* The package manager's word is not enough: this is what the next job and the next boot will meet. */
static Status confirm(const Root *root, const SavedSet *set, Error *error) {
        DriverFacts driver = observe_driver_files(root);
        const char *libraries = driver_library_version(&driver);
        const Module *next = &driver.next;

        if (!streq(libraries, set->version))
                return fail(error, STATUS_FAILED, "its packages are installed, but the libraries are %s",
                            or_else(libraries, "missing"));

        /* A module that is still to be built is the repair's next step. */
        if (set->modules == MODULES_BUILT || !next->release || streq(next->release, set->bare_kernel))
                return STATUS_DONE;

        if (!streq(next->version, set->version))
                return fail(error, STATUS_FAILED,
                            "its packages are installed, but kernel %s, which the next boot starts, has no module "
                            "of that version",
                            next->release);
        return STATUS_DONE;
}

/* Reads the set that the name leads to. With none, the error is that of the folder with this name. */
static int read_set(const Probe *p, const char *name, SavedSet *ret, Error *error) {
        const Saved *saved = driver_find_saved(p->facts, name);
        SavedSets sets = saved_sets(p->root);

        FOREACH(set, sets)
                if (saved && streq(set->version, saved->version) && streq(set->revision, saved->revision))
                        name = set->name;
        return saved_set_read(p->root, name, ret, error);
}

static Status restore(const Root *root, const char *name, Error *error) {
        DriverFacts driver = observe_driver_files(root);
        const Probe *p = &(Probe){ root, root->arena, &driver };
        SavedSet set;

        if (driver.transaction.sign)
                return fail(error, STATUS_DEFERRED, "%s", driver.transaction.sign);

        /* rpm does not take this lock, and it runs more than once. */
        int r = zypp_lock(error);
        if (r < 0)
                return STATUS_DEFERRED;

        r = read_set(p, name, &set, error);
        if (r < 0)
                return STATUS_REFUSED;

        const char *blocker = back_kernel_blocker(p, &set);
        if (blocker)
                return fail(error, STATUS_REFUSED, "%s", blocker);

        Status status = install_set(p, &set, error);
        if (status != STATUS_DONE)
                return status;

        status = confirm(root, &set, error);
        if (status != STATUS_DONE)
                return status;

        /* The driver that was left is nothing to go back to. */
        saved_sets_retain(root->arena, strings_of(root->arena, ARGV(set.name)));
        return STATUS_DONE;
}

Status way_back_restore(const char *name, Error *error) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        Error cause = {};

        Status status = restore(&(Root){ .arena = arena }, name, &cause);
        if (status == STATUS_DEFERRED)
                return fail(error, status, "%s", cause.message);
        if (status != STATUS_DONE)
                return fail(error, status, "Cannot go back to driver %s: %s", name, cause.message);
        return STATUS_DONE;
}
