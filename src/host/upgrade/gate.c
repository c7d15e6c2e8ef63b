#include <fcntl.h>

#include "base/log.h"
#include "base/paths.h"
#include "core/diagnose/revision.h"
#include "host/driver/kernel.h"
#include "host/observe.h"
#include "host/upgrade/gate-memory.h"
#include "host/upgrade/gate-resolve.h"
#include "host/upgrade/gate.h"
#include "host/upgrade/package-run.h"
#include "host/upgrade/pending.h"
#include "host/upgrade/prepare.h"
#include "host/upgrade/way-back.h"

#define DOWNLOAD_TIMEOUT (2 * USEC_PER_HOUR)

static const PackageManager *const managers[] = { &apt_manager, &zypper_manager, &dnf_manager };

/* The packages of the kernels that have to stay. */
static Packages kept_packages(const Probe *p, Packages installed) {
        Strings releases = way_back_kernels(p);
        Packages kept = {};

        if (p->facts->disk.release)
                strings_add(p->arena, &releases, p->facts->disk.release);
        if (p->facts->next.release)
                strings_add(p->arena, &releases, p->facts->next.release);

        FOREACH(release, releases)
                FOREACH(package, installed)
                        if (package_belongs_to_kernel(p->arena, package, *release))
                                APPEND(p->arena, kept, *package);
        return kept;
}

static int set_gate(Arena *arena, const PackageManager *manager, const Deferral *deferral, Error *error) {
        if (!manager->gate)
                return 0;
        return manager->gate(arena, deferral, error);
}

/* Gates the first package manager that has the driver installed, and lifts the gate of every other. The survey gets
 * that manager and its packages, or none if none has the driver. */
static int update_gates(Survey *survey, Strings tied, Error *error) {
        Arena *arena = survey->probe->arena;

        FOREACH_ELEMENT(item, managers) {
                const PackageManager *manager = *item;
                Deferral deferral = { .tied = tied };
                Packages packages = {};

                int r = manager->list(arena, &packages, error);
                if (r < 0)
                        return r;

                if (!survey->manager) {
                        deferral.gated = packages_gated(arena, packages);
                        deferral.kept = kept_packages(survey->probe, packages);
                }

                r = set_gate(arena, manager, &deferral, error);
                if (r < 0)
                        return r;

                if (deferral.gated.n > 0) {
                        survey->manager = manager;
                        survey->installed = packages;
                        survey->deferral = deferral;
                }
        }
        return 0;
}

static HelperReply ask_for_offers(const Survey *survey) {
        Arena *arena = survey->probe->arena;
        HelperRequest request = {
                .names = text_split(arena, PACKAGE_DRIVER_NAMES, " "),
                .deferred = dnf_deferred(arena, &(Deferral){ .gated = survey->deferral.gated }),
        };

        return helper_ask(arena, survey->manager, "offers", request, PACKAGE_QUERY_TIMEOUT);
}

/* Notes when each version was first seen, and defers what is tied to the gated packages. */
static int take_offers(Survey *survey, const HelperReply *reply, Error *error) {
        const Probe *p = survey->probe;
        Moment now = { clock_now(CLOCK_REALTIME), clock_now(CLOCK_BOOTTIME), kernel_boot_id(p->root) };

        survey->offers = reply->offers;
        survey->deferral.tied = reply->tied;

        Market market = survey_market(survey);
        ages_advance(p->arena, &survey->ages, now, market_versions(p->arena, &market));

        return survey->manager->gate(p->arena, &survey->deferral, error);
}

/* Downloads the upgrade and tries it. Returns a blocker, or NULL. */
static const char *prepare(const Survey *survey, Pending *pending) {
        Arena *arena = survey->probe->arena;
        HelperRequest request = helper_request_for(arena, pending);

        HelperReply reply = helper_ask(arena, survey->manager, "download", request, DOWNLOAD_TIMEOUT);
        if (reply.outcome != HELPER_DONE)
                return arena_printf(arena,
                                    "The upgrade cannot be downloaded, so the repository may be half published: %s.",
                                    reply.error);

        pending->files = reply.files;
        return prepare_trial(survey->probe, survey->installed, pending);
}

static void save_way_back(const Probe *p, const Choice *choice, Packages installed, Pending *pending) {
        if (choice->rollback == ROLLBACK_NO)
                return;

        const char *cause = way_back_save(p, installed, pending, choice->rejected);
        if (!cause || !pending_waits(pending) || streq(pending_name(pending), driver_library_version(p->facts)))
                return;

        pending->no_way_back = cause;
        if (choice->rollback == ROLLBACK_REQUIRED && !pending->blocker)
                pending->blocker =
                        arena_printf(p->arena, "Rollback=required, and there would be no way back: %s.", cause);
}

static void forget_downloads(const Survey *survey) {
        Strings folders = root_glob(survey->probe->root, survey->manager->downloads);

        FOREACH(folder, folders)
                tree_remove(*folder);
        prepare_forget();
}

static int survey_packages(Survey *survey, Pending *pending, Error *error) {
        const Probe *p = survey->probe;

        HelperReply reply = ask_for_offers(survey);
        if (reply.outcome == HELPER_DONE) {
                int r = take_offers(survey, &reply, error);
                if (r < 0)
                        return r;

                bool is_ready = survey_resolve(survey, pending);

                r = gate_memory_write(p->arena, &(GateMemory){ survey->ages, reply.tied }, error);
                if (r < 0)
                        return r;

                if (is_ready)
                        pending->blocker = prepare(survey, pending);
        } else
                pending->blocker =
                        arena_printf(p->arena, "Cannot ask %s for upgrades: %s.", survey->manager->name, reply.error);

        /* The last upgrade's downloads can be part of the way back, so they go only after it is saved. */
        save_way_back(p, survey->choice, survey->installed, pending);
        if (!pending_waits(pending))
                forget_downloads(survey);
        return 0;
}

/* With no gate, an upgrade may come at any time, and nothing is known of it before. */
static void survey_without_gate(const Survey *survey, Pending *pending) {
        if (survey->choice->rollback != ROLLBACK_NO)
                pending->no_way_back =
                        way_back_save(survey->probe, survey->installed, pending, survey->choice->rejected);
}

int gate_survey(Error *error) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        const Root *root = &(Root){ .arena = arena };
        DriverFacts driver = observe_driver_files(root);
        GateMemory memory = gate_memory_read(arena);
        Pending pending = {};
        Choice choice;
        Survey survey = { .probe = &(Probe){ root, arena, &driver }, .choice = &choice, .ages = memory.ages };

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

        r = update_gates(&survey, memory.tied, error);
        if (r < 0)
                return r;

        /* The stamp is taken before the reads that it vouches for. If new ties change the gate after this, the survey
         * is not current and is repeated. */
        uint64_t stamp = PENDING_STAMP_NONE;
        if (!driver.transaction.sign)
                stamp = pending_stamp(root);

        if (survey.manager) {
                pending.manager = survey.manager->name;

                if (survey.manager->gate)
                        r = survey_packages(&survey, &pending, error);
                else
                        survey_without_gate(&survey, &pending);
                if (r < 0)
                        return r;
        }

        pending.surveyed = clock_now(CLOCK_REALTIME);
        if (pending_waits(&pending))
                pending.since = driver.pending.since > 0 ? driver.pending.since : pending.surveyed;
        return pending_write(&pending, stamp, error);
}

int gate_lift(Error *error) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        DriverFacts driver = {};

        probe_pending(&(Probe){ &(Root){ .arena = arena }, arena, &driver });

        FOREACH_ELEMENT(manager, managers) {
                int r = set_gate(arena, *manager, &(Deferral){}, error);
                if (r < 0)
                        return r;
        }

        /* The removal of our package comes here with no gate too. */
        if (driver.pending.gated)
                log_at(LOG_NOTICE, "Lifted the gate, so automatic upgrades may install a new driver at any time.");

        /* The saved packages stay: they may be the only copy of the old driver. */
        prepare_forget();
        tree_remove(CACHE_DIRECTORY);
        return pending_remove(error);
}

/* rpm does not sync what it installs, and dpkg can be set not to. A sync of all could hang on a network mount. */
static void sync_installed_files(void) {
        static const char *const folders[] = { "/usr", "/etc", "/var/lib", "/boot" };

        FOREACH_ELEMENT(folder, folders) {
                _cleanup_(closep) int fd = open(*folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

                if (fd >= 0 && syncfs(fd) < 0)
                        log_warning("Cannot sync %s: %m.", *folder);
        }
}

static Status install(Arena *arena, const Pending *pending, Error *error) {
        const PackageManager *manager = streq(pending->manager, apt_manager.name) ? &apt_manager : &dnf_manager;
        HelperRequest request = helper_request_for(arena, pending);
        PackageRun run;

        int r = package_run_prepare(arena, "install", &run, error);
        if (r < 0)
                return STATUS_REFUSED;

        request.log = run.log;
        request.marker = run.marker;

        /* The helper resolves the requests again, and installs them only if the changes are the same. */
        prepare_before_install(pending);
        HelperReply reply = helper_ask(arena, manager, "install", request, USEC_INFINITY);
        prepare_after_install(pending);
        sync_installed_files();

        return package_run_finish(arena, &run, reply.outcome, reply.error, error);
}

Status gate_install(const Pending *pending, Error *error) {
        static const char *const endings[] = {
                [STATUS_UNKNOWN] = "was cut off",
                [STATUS_FAILED] = "failed",
                [STATUS_DEFERRED] = "did not begin",
                [STATUS_REFUSED] = "did not begin",
        };
        _cleanup_(arena_freep) Arena *arena = arena_new();
        Error cause;

        Status status = install(arena, pending, &cause);
        if (status == STATUS_DONE)
                return STATUS_DONE;
        return fail(error, status, "The install %s: %s", endings[status], cause.message);
}
