#include <fcntl.h>

#include "base/paths.h"
#include "host/observe.h"
#include "host/packages/gate.h"
#include "host/packages/installed.h"
#include "host/packages/manager.h"
#include "host/packages/pending.h"

#define DOWNLOAD_TIMEOUT (2 * USEC_PER_HOUR)

static const PackageManager *const managers[] = { &apt_manager, &dnf_manager };

static Kernel kernel_of(const Probe *p, const Module *module) {
        return (Kernel){
                .release = module->release,
                .module_package = module->path ? package_of_file(p, module->path) : NULL,
                .has_module = module->path,
                .has_headers =
                        module->release &&
                        root_exists(p->root, arena_printf(p->arena, "/lib/modules/%s/build/Makefile", module->release)),
        };
}

static void resolve(const Probe *p, const PackageManager *manager, Packages installed, Pending *pending) {
        Installation host = { installed, driver_library_version(p->facts), kernel_of(p, &p->facts->disk),
                              kernel_of(p, &p->facts->next) };
        Strings lines;
        Error error;

        int r = manager->choose(p->arena, packages_gated(p->arena, installed), &pending->requests, &error);
        if (r >= 0 && pending->requests.n > 0)
                r = manager->simulate(p->arena, installed, pending->requests, &pending->changes, &error);
        if (r < 0) {
                pending->objection = arena_printf(p->arena, "The upgrade does not resolve: %s.", error.message);
                return;
        }

        if (pending->changes.n == 0)
                tree_remove(CACHE_DIRECTORY "/apt");
        if (pending->changes.n == 0 || !host.version || !host.running.release) {
                pending->changes.n = 0;
                return;
        }

        upgrade_judge(p->arena, &host, pending);
        if (!pending->objection && package_query(p->arena, manager->command(p->arena, RUN_DOWNLOAD, pending->requests),
                                                 DOWNLOAD_TIMEOUT, &lines, &error) < 0)
                pending->objection = arena_printf(
                        p->arena, "The upgrade cannot be downloaded, so the repository may be half published: %s.",
                        error.message);
}

int gate_survey(Error *error) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        const Root *root = &(Root){ .arena = arena };
        const PackageManager *manager = NULL;
        DriverFacts driver = observe_driver_files(root);
        Packages installed = {};
        Pending pending = {};

        /* First, so that a crash cannot leave a gate that nobody knows of. */
        int r = driver.pending.gated ? 0 : pending_write(&pending, 0, error);

        FOREACH_ELEMENT(candidate, managers) {
                Packages packages = {}, gated = {};

                if (r >= 0)
                        r = (*candidate)->list(arena, &packages, error);
                if (r >= 0 && !manager)
                        gated = packages_gated(arena, packages);
                if (r >= 0)
                        r = (*candidate)->gate(arena, gated, error);
                if (gated.n > 0) {
                        manager = *candidate;
                        installed = packages;
                }
        }
        if (r < 0)
                return r;

        /* After our own writes, and before the reads that it vouches for. */
        uint64_t stamp = driver.transaction.sign ? 0 : pending_stamp(root);
        if (manager) {
                pending.manager = manager->name;
                resolve(&(Probe){ root, arena, &driver }, manager, installed, &pending);
        }

        pending.surveyed = clock_now(CLOCK_REALTIME);
        if (pending_waits(&pending))
                pending.since = driver.pending.since > 0 ? driver.pending.since : pending.surveyed;
        return pending_write(&pending, stamp, error);
}

int gate_lift(Error *error) {
        _cleanup_(arena_freep) Arena *arena = arena_new();

        FOREACH_ELEMENT(manager, managers) {
                int r = (*manager)->gate(arena, (Packages){}, error);
                if (r < 0)
                        return r;
        }

        tree_remove(CACHE_DIRECTORY);
        return pending_remove(error);
}

static const Change *first_unforeseen(Changes changes, Changes foreseen) {
        FOREACH(change, changes) {
                bool found = false;

                FOREACH(other, foreseen)
                        found |= streq(change->name, other->name) && streq(change->to, other->to);
                if (!found)
                        return change;
        }
        return NULL;
}

static int install(Arena *arena, const PackageManager *manager, Strings requests, Error *error) {
        /* needrestart would restart services under the pods that stay. */
        const char *const *environment = ARGV(("PATH=" SYSTEM_PATH), "LC_ALL=C", "DEBIAN_FRONTEND=noninteractive",
                                              "APT_LISTCHANGES_FRONTEND=none", "NEEDRESTART_MODE=l");
        const char *path = arena_printf(arena, "%s/install.log", state_directory());
        Bytes output = { "", 0 };
        Exit exit = {};

        /* To a file and with no deadline: nothing that happens to us may end it halfway. */
        _cleanup_(closep) int log = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
        if (log < 0)
                return fail(error, negative_errno(), "cannot write %s: %m", path);

        int r = program_ask(arena,
                            (Command){ .argv = strings_argv(arena, manager->command(arena, RUN_INSTALL, requests)),
                                       .environment = environment,
                                       .timeout = USEC_INFINITY,
                                       .output = log },
                            &exit, error);
        if (r != -EPROTO)
                return r;

        file_read(arena, path, 16 * MEBIBYTE, &output);
        return fail(error, r, "%s exited %d and says \"%s\"; all of its output is in %s", manager->name, exit.status,
                    package_complaint(arena, output.data), path);
}

Status gate_install(const Pending *pending, Error *error) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        const PackageManager *manager = streq(pending->manager, "apt") ? &apt_manager : &dnf_manager;
        const Root *root = &(Root){ .arena = arena };
        uint64_t before = package_database_stamp(root);
        Packages installed;
        Changes changes;

        if (manager->list(arena, &installed, error) < 0 ||
            manager->simulate(arena, installed, pending->requests, &changes, error) < 0)
                return fail(error, STATUS_REFUSED, "The upgrade no longer resolves: %s", error->message);
        /* It was installed, and the power went before its result was read. */
        if (changes.n == 0)
                return STATUS_DONE;

        const Change *other = first_unforeseen(changes, pending->changes);
        if (other || changes.n != pending->changes.n)
                return fail(error, STATUS_REFUSED, "The upgrade is no longer the one that was simulated%s%s",
                            other ? ": it now changes " : "", other ? other->name : "");

        Strings automatic = manager->automatic ? manager->automatic(arena) : (Strings){}, still = {};
        FOREACH(change, changes)
                if (change->to && strings_contain(automatic, change->name))
                        APPEND(arena, still, change->name);

        int r = install(arena, manager, pending->requests, error);
        if (still.n > 0)
                manager->mark_automatic(arena, still);
        if (r >= 0)
                return STATUS_DONE;
        if (package_database_stamp(root) != before)
                return fail(error, STATUS_FAILED, "The install failed: %s", error->message);
        return strstr(error->message, " lock") ?
                       STATUS_DEFERRED :
                       fail(error, STATUS_REFUSED, "The install did not begin: %s", error->message);
}
