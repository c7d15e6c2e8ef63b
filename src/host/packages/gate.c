#include <fcntl.h>

#include "base/paths.h"
#include "core/diagnose/choice.h"
#include "host/observe.h"
#include "host/packages/gate.h"
#include "host/packages/installed.h"
#include "host/packages/manager.h"
#include "host/packages/pending.h"
#include "host/packages/prepare.h"
#include "host/packages/way-back.h"

#define DOWNLOAD_TIMEOUT (2 * USEC_PER_HOUR)
#define INSTALL_LOG_MAX (16 * MEBIBYTE)

static const PackageManager *const managers[] = { &apt_manager, &dnf_manager };

static Kernel kernel_of(const Probe *p, const Module *module) {
        Kernel kernel = { .release = module->release };

        if (module->path) {
                kernel.has_module = true;
                kernel.module_package = package_of_file(p, module->path);
        }

        if (module->release) {
                const char *makefile = arena_printf(p->arena, "/lib/modules/%s/build/Makefile", module->release);

                kernel.has_headers = root_exists(p->root, makefile);
        }
        return kernel;
}

/* Fills in the requests and the changes. */
static int resolve(Arena *arena, const PackageManager *manager, Packages installed, Pending *pending, Error *error) {
        int r = manager->choose(arena, packages_gated(arena, installed), &pending->requests, error);
        if (r < 0)
                return r;
        if (pending->requests.n == 0)
                return 0;

        return manager->simulate(arena, installed, pending->requests, &pending->changes, error);
}

static int download(Arena *arena, const PackageManager *manager, Strings requests, Error *error) {
        Strings words = manager->command(arena, RUN_DOWNLOAD, requests);

        return package_query(arena, words, DOWNLOAD_TIMEOUT, &(Strings){}, error);
}

/* Resolves, judges and downloads the upgrade. Whatever goes wrong becomes its objection. */
static void prepare_upgrade(const Probe *p, const PackageManager *manager, Packages installed, Pending *pending) {
        Installation host = { .packages = installed, .version = driver_library_version(p->facts) };
        Error error;

        host.running = kernel_of(p, &p->facts->disk);
        host.next = kernel_of(p, &p->facts->next);

        int r = resolve(p->arena, manager, installed, pending, &error);
        if (r < 0) {
                pending->objection = arena_printf(p->arena, "The upgrade does not resolve: %s.", error.message);
                return;
        }

        /* Nothing waits, so earlier downloads are of no more use. */
        if (pending->changes.n == 0) {
                tree_remove(CACHE_DIRECTORY "/apt");
                return;
        }

        /* An upgrade cannot be judged without these. */
        if (!host.version || !host.running.release) {
                pending->changes.n = 0;
                return;
        }

        upgrade_judge(p->arena, &host, pending);
        if (pending->objection)
                return;

        r = download(p->arena, manager, pending->requests, &error);
        if (r < 0)
                pending->objection = arena_printf(
                        p->arena, "The upgrade cannot be downloaded, so the repository may be half published: %s.",
                        error.message);
        else
                pending->objection = prepare_trial(p, installed, pending);
}

static void save_way_back(const Probe *p, const Choice *choice, Packages installed, Pending *pending) {
        if (choice->rollback == ROLLBACK_NO)
                return;

        const char *cause = way_back_save(p, installed, pending);
        if (!cause || !pending_waits(pending) || streq(pending->version, driver_library_version(p->facts)))
                return;

        pending->no_way_back = cause;
        if (choice->rollback == ROLLBACK_REQUIRED && !pending->objection)
                pending->objection =
                        arena_printf(p->arena, "Rollback=required, and there would be no way back: %s.", cause);
}

/* Gates the first package manager that has the driver installed, and lifts the gate of every other. Gives that manager
 * and its packages, or NULL if none has the driver. */
static int update_gates(Arena *arena, const PackageManager **ret_manager, Packages *ret_installed, Error *error) {
        const PackageManager *owner = NULL;
        Packages installed = {};

        FOREACH_ELEMENT(item, managers) {
                const PackageManager *manager = *item;
                Packages packages = {};
                Packages gated = {};

                int r = manager->list(arena, &packages, error);
                if (r < 0)
                        return r;

                if (!owner)
                        gated = packages_gated(arena, packages);

                r = manager->gate(arena, gated, error);
                if (r < 0)
                        return r;

                if (gated.n > 0) {
                        owner = manager;
                        installed = packages;
                }
        }

        *ret_manager = owner;
        *ret_installed = installed;
        return 0;
}

int gate_survey(Error *error) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        const Root *root = &(Root){ .arena = arena };
        DriverFacts driver = observe_driver_files(root);
        const PackageManager *manager = NULL;
        Packages installed = {};
        Pending pending = {};
        Choice choice;

        int r = choice_parse(arena, getenv(CHOICE_VARIABLE), &choice, error);
        if (r < 0)
                return r;
        pending.choice = choice_format(arena, &choice);

        /* The file is written before the gate is put up, so that a crash cannot leave a gate that nobody knows of. */
        if (!driver.pending.gated) {
                r = pending_write(&pending, PENDING_STAMP_NONE, error);
                if (r < 0)
                        return r;
        }

        r = update_gates(arena, &manager, &installed, error);
        if (r < 0)
                return r;

        /* The stamp is taken after our own writes, and before the reads that it vouches for. */
        uint64_t stamp = PENDING_STAMP_NONE;
        if (!driver.transaction.sign)
                stamp = pending_stamp(root);

        if (manager) {
                pending.manager = manager->name;
                prepare_upgrade(&(Probe){ root, arena, &driver }, manager, installed, &pending);
                save_way_back(&(Probe){ root, arena, &driver }, &choice, installed, &pending);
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

static bool changes_contain(Changes changes, const Change *change) {
        FOREACH(other, changes)
                if (streq(change->name, other->name) && streq(change->to, other->to))
                        return true;
        return false;
}

static int check_same_changes(Changes changes, Changes surveyed, Error *error) {
        FOREACH(change, changes)
                if (!changes_contain(surveyed, change))
                        return fail(error, -ESTALE,
                                    "The upgrade is no longer the one that was simulated: it now changes %s",
                                    change->name);

        if (changes.n != surveyed.n)
                return fail(error, -ESTALE, "The upgrade is no longer the one that was simulated");
        return 0;
}

static int simulate_again(Arena *arena, const PackageManager *manager, Strings requests, Changes *ret, Error *error) {
        Packages installed;

        int r = manager->list(arena, &installed, error);
        if (r < 0)
                return r;

        return manager->simulate(arena, installed, requests, ret, error);
}

/* The packages that are marked as automatically installed, and that the changes upgrade. */
static Strings automatic_among(Arena *arena, const PackageManager *manager, Changes changes) {
        Strings names = {};

        if (!manager->automatic)
                return names;

        Strings automatic = manager->automatic(arena);
        FOREACH(change, changes)
                if (change->to && strings_contain(automatic, change->name))
                        APPEND(arena, names, change->name);
        return names;
}

typedef enum InstallResult {
        INSTALL_DONE,
        INSTALL_LOCKED_OUT, /* the package manager failed, and complained of a lock */
        INSTALL_FAILED,
} InstallResult;

static InstallResult install(Arena *arena, const PackageManager *manager, Strings requests, Error *error) {
        /* needrestart would restart services under the pods that stay. */
        const char *const *environment = ARGV(("PATH=" SYSTEM_PATH), "LC_ALL=C", "DEBIAN_FRONTEND=noninteractive",
                                              "APT_LISTCHANGES_FRONTEND=none", "NEEDRESTART_MODE=l");
        const char *path = arena_printf(arena, "%s/install.log", state_directory());
        Bytes output = { "", 0 };
        Exit exit = {};

        _cleanup_(closep) int log = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
        if (log < 0)
                return fail(error, INSTALL_FAILED, "cannot write %s: %m", path);

        /* It writes to a file and has no deadline: nothing that happens to us may end it halfway. */
        Command command = {
                .argv = strings_argv(arena, manager->command(arena, RUN_INSTALL, requests)),
                .environment = environment,
                .timeout = USEC_INFINITY,
                .output = log,
        };

        int r = program_ask(arena, command, &exit, error);
        if (r >= 0)
                return INSTALL_DONE;
        if (r != -EPROTO)
                return INSTALL_FAILED;

        file_read(arena, path, INSTALL_LOG_MAX, &output);
        const char *complaint = package_complaint(arena, output.data);
        error_format(error, "%s exited %d and says \"%s\"; all of its output is in %s", manager->name, exit.status,
                     complaint, path);

        /* Only the tool's own words tell a held lock from other failures. */
        if (strstr(complaint, " lock"))
                return INSTALL_LOCKED_OUT;
        return INSTALL_FAILED;
}

Status gate_install(const Pending *pending, Error *error) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        const PackageManager *manager = streq(pending->manager, apt_manager.name) ? &apt_manager : &dnf_manager;
        const Root *root = &(Root){ .arena = arena };
        uint64_t stamp_before = package_database_stamp(root);
        Changes changes = {};

        int r = simulate_again(arena, manager, pending->requests, &changes, error);
        if (r < 0)
                return fail(error, STATUS_REFUSED, "The upgrade no longer resolves: %s", error->message);

        /* It is installed already: the power went before the result of the last install was read. */
        if (changes.n == 0)
                return STATUS_DONE;

        r = check_same_changes(changes, pending->changes, error);
        if (r < 0)
                return STATUS_REFUSED;

        Strings automatic = automatic_among(arena, manager, changes);
        prepare_before_install(pending);
        InstallResult result = install(arena, manager, pending->requests, error);
        prepare_after_install(pending);
        if (automatic.n > 0) {
                assert(manager->mark_automatic);
                manager->mark_automatic(arena, automatic);
        }

        if (result == INSTALL_DONE)
                return STATUS_DONE;
        if (package_database_stamp(root) != stamp_before)
                return fail(error, STATUS_FAILED, "The install failed: %s", error->message);
        if (result == INSTALL_LOCKED_OUT)
                return STATUS_DEFERRED;
        return fail(error, STATUS_REFUSED, "The install did not begin: %s", error->message);
}
