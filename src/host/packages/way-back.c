#include <fcntl.h>

#include "base/paths.h"
#include "host/observe.h"
#include "host/packages/pending.h"
#include "host/packages/transaction.h"
#include "host/packages/way-back-plan.h"
#include "host/packages/way-back.h"
#include "host/packages/zypper.h"

#define LOG_MAX (16 * MEBIBYTE)

void probe_way_back(const Probe *p) {
        SavedSets sets = saved_sets(p->root);

        FOREACH(set, sets) {
                Saved saved = {
                        .version = set->version,
                        .time = set->time,
                        .needs_reboot = !back_serves_kernel(p, set, p->facts->disk.release),
                        .objection = back_kernel_objection(p, set),
                };

                if (!saved.objection && set->obstacle && set->checked == pending_stamp(p->root))
                        saved.objection = set->obstacle;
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

static Status explain_failure(Arena *arena, const BackReply *reply, const char *log, Error *error) {
        Bytes output = { "", 0 };

        file_read(arena, log, LOG_MAX, &output);
        if (output.size == 0)
                return fail(error, STATUS_FAILED, "%s", reply->error);

        return fail(error, STATUS_FAILED, "%s: \"%s\"; all of the output is in %s", reply->error,
                    package_complaint(arena, output.data), log);
}

static Status install_set(const Probe *p, const SavedSet *set, Error *error) {
        BackReply reply = back_helper_ask(p->arena, set->manager, "list", &(BackRequest){}, PACKAGE_QUERY_TIMEOUT);
        if (reply.outcome != HELPER_DONE)
                return fail(error, STATUS_REFUSED, "%s", reply.error);

        BackRequest request = back_request(p, set, reply.installed);
        request.log = arena_printf(p->arena, "%s/rollback.log", state_directory());

        drop_downloads(p->root);

        _cleanup_(closep) int log = open(request.log, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
        if (log < 0)
                return fail(error, STATUS_REFUSED, "cannot write %s: %m", request.log);

        reply = back_helper_ask(p->arena, set->manager, "restore", &request, USEC_INFINITY);
        switch (reply.outcome) {
        case HELPER_DONE:
                return STATUS_DONE;
        case HELPER_LOCKED:
                return fail(error, STATUS_DEFERRED, "%s", reply.error);
        case HELPER_REFUSED:
                return fail(error, STATUS_REFUSED, "%s", reply.error);
        default:
                return explain_failure(p->arena, &reply, request.log, error);
        }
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

static Status restore(const Root *root, const char *version, Error *error) {
        DriverFacts driver = observe_driver_files(root);
        const Probe *p = &(Probe){ root, root->arena, &driver };
        SavedSet set;

        if (driver.transaction.sign)
                return fail(error, STATUS_DEFERRED, "%s", driver.transaction.sign);

        /* rpm does not take this lock, and it runs more than once. */
        int r = zypp_lock(error);
        if (r < 0)
                return STATUS_DEFERRED;

        r = saved_set_read(root, version, &set, error);
        if (r < 0)
                return STATUS_REFUSED;

        const char *objection = back_kernel_objection(p, &set);
        if (objection)
                return fail(error, STATUS_REFUSED, "%s", objection);

        Status status = install_set(p, &set, error);
        if (status != STATUS_DONE)
                return status;

        status = confirm(root, &set, error);
        if (status != STATUS_DONE)
                return status;

        /* The version that was left is nothing to go back to. */
        saved_sets_retain(root->arena, strings_of(root->arena, ARGV(version)));
        return STATUS_DONE;
}

Status way_back_restore(const char *version, Error *error) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        Error cause = {};

        Status status = restore(&(Root){ .arena = arena }, version, &cause);
        if (status == STATUS_DEFERRED)
                return fail(error, status, "%s", cause.message);
        if (status != STATUS_DONE)
                return fail(error, status, "Cannot go back to driver %s: %s", version, cause.message);
        return STATUS_DONE;
}
