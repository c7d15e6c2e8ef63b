/* lockstepctl doctor: whether this host is set up so that a repair can work when it is needed.
 *
 * Each examine_*() function looks at one thing, changes nothing, and notes a check with its health and a fix. One that
 * does not apply to this host notes none. What the service knows is taken from the bus, so that it cannot differ from
 * lockstepctl status. */

#include "ctl/doctor.h"
#include "base/paths.h"
#include "core/diagnose/bridge.h"
#include "core/diagnose/findings.h"
#include "core/plan/pods.h"
#include "ctl/output.h"
#include "ctl/service.h"
#include "host/observe.h"
#include "host/upgrade/helper.h"
#include "host/upgrade/pending.h"

#define START_SERVICE "Run: `systemctl enable --now gpu-lockstep`."
#define RELOAD_SERVICE "Fix it, then run: `systemctl reload gpu-lockstep`."
#define PACKAGE_HOOK_FILE "/run/gpu-lockstep/packages-changed"
#define SURVEY_LOG "journalctl -u gpu-lockstep-survey"
#define QUERY_TIMEOUT USEC_PER_MINUTE
#define KEEP_TIMEOUT (20 * USEC_PER_SEC)
#define FOLLOW_INSTEAD "and leave reboots to us with Reboot=when-needed and FollowRebootRequired=yes."

void doctor_note(Doctor *doctor, const char *name, Health health, const char *fix, const char *format, ...) {
        DoctorCheck check = { .name = name, .status = health };
        va_list arguments;

        va_start(arguments, format);
        check.message = arena_vprintf(doctor->arena, format, arguments);
        va_end(arguments);

        if (health != HEALTH_OK)
                check.fix = fix;
        APPEND(doctor->arena, doctor->output.checks, check);
}

/* It logs nothing, since the failure is reported as a check. */
static int read_status(Arena *arena, ServiceStatus *ret) {
        _cleanup_bus_ sd_bus *bus = NULL;
        _cleanup_bus_error_ sd_bus_error error = SD_BUS_ERROR_NULL;

        int r = sd_bus_open_system(&bus);
        if (r < 0)
                return r;
        return service_read_status(arena, bus, ret, &error);
}

/* As the service sees it, so that this cannot differ from lockstepctl status. */
static void examine_repair(Doctor *d, const ServiceStatus *status) {
        const Diagnosis *diagnosis = &status->diagnosis;
        const char *headline = diagnosis_headline(d->arena, diagnosis);

        if (verdict_is_failing(diagnosis->verdict))
                doctor_note(d, "driver", HEALTH_ERROR, "To see why, and what fixes it: `lockstepctl status`.",
                            "The verdict is %s.", headline);
        else if (diagnosis->verdict == VERDICT_UNKNOWN)
                doctor_note(d, "driver", HEALTH_UNKNOWN, "To see why: `lockstepctl status`.", "The verdict is %s.",
                            headline);
        else if (status->state == STATE_FAILED)
                doctor_note(d, "driver", HEALTH_WARNING, "To see why: `lockstepctl status`.",
                            "The verdict is %s. But the last repair failed.", headline);
        else
                doctor_note(d, "driver", HEALTH_OK, NULL, "The verdict is %s.", headline);

        doctor_note(d, "outlook", status->person_causes.n > 0 ? HEALTH_ERROR : HEALTH_OK, status->person_message, "%s",
                    status_headline(d->arena, status));

        FOREACH(blocker, status->blockers)
                doctor_note(d, "blocker", blocker_is_failure(blocker) ? HEALTH_ERROR : HEALTH_WARNING,
                            or_else(blocker->advice.text, NULL), "%s: %s", blocker->code, blocker->message);
        d->is_repairing = status->state != STATE_IDLE;
}

static void examine_service(Doctor *d) {
        ServiceStatus status = {};

        int r = read_status(d->arena, &status);
        if (r < 0)
                doctor_note(d, "service", HEALTH_ERROR, START_SERVICE,
                            "The service does not answer on the system bus.");
        else if (status.pause_reason)
                doctor_note(d, "service", HEALTH_WARNING, "Run: `lockstepctl resume`.",
                            "It runs, but repairs are paused: %s.", status.pause_reason);
        else if (root_glob(d->root, "/etc/systemd/system/*.wants/gpu-lockstep.service").n == 0)
                doctor_note(d, "service", HEALTH_WARNING, START_SERVICE, "It runs, but will not after a reboot.");
        else
                doctor_note(d, "service", HEALTH_OK, NULL, "It runs, and is enabled.");

        d->has_service = r >= 0;
        if (d->has_service)
                examine_repair(d, &status);

        FOREACH(warning, status.warnings) {
                const char *fix = "Fix the cause. The service goes on trying.";

                /* The checks of the gate and of the settings say those. */
                if (matches(warning->code, WARNING_GATE_REFUSED " " WARNING_DOUBTFUL_SETTING))
                        continue;

                if (streq(warning->code, WARNING_SLOT_HELD))
                        fix = "Other hosts may be waiting for it.";
                doctor_note(d, warning->code, HEALTH_WARNING, fix, "%s", warning->message);
        }
}

static void examine_settings(Doctor *d) {
        const Settings *settings = &d->site->facts.settings;
        size_t n_before = d->output.checks.n;

        FOREACH(error, settings->errors)
                doctor_note(d, "configuration", HEALTH_ERROR, RELOAD_SERVICE, "%s.", *error);
        FOREACH(warning, settings->warnings)
                doctor_note(d, "configuration", HEALTH_WARNING, RELOAD_SERVICE, "%s", *warning);

        if (settings->follow_reboot_required && settings->reboot == REBOOT_NEVER)
                doctor_note(d, "configuration", HEALTH_WARNING, "Set Reboot=when-needed.",
                            "FollowRebootRequired=yes only reports while Reboot=never.");

        if (d->output.checks.n == n_before)
                doctor_note(d, "configuration", HEALTH_OK, NULL, "It has no mistake.");
}

static void examine_hooks(Doctor *d) {
        const Facts *f = &d->site->facts;

        FOREACH(refusal, f->hooks.refused)
                doctor_note(d, "hooks", HEALTH_ERROR, refusal->advice, "%s, so no repair starts.", refusal->cause);
        if (f->hooks.refused.n == 0 && f->hooks.phases.n > 0)
                doctor_note(d, "hooks", HEALTH_OK, NULL, "There are hooks for: %s.",
                            strings_join(d->arena, f->hooks.phases, ", "));
}

/* The lines that a package manager's tool prints; none if it is missing or fails. */
static Strings query_lines(const Doctor *d, const char *const *argv) {
        Strings lines = {};
        Error ignored = {};

        int r = package_query(d->arena, argv, QUERY_TIMEOUT, &lines, &ignored);
        if (r < 0)
                return (Strings){};
        return lines;
}

static Strings apt_values(const Doctor *d, const char *key) {
        return query_lines(d, ARGV("apt-config", "dump", "--no-empty", "--format=%v%n", key));
}

static bool mentions_our_hook(Arena *arena, Strings lines) {
        return strstr(strings_join(arena, lines, " "), PACKAGE_HOOK_FILE) != NULL;
}

/* Returns the package manager that has it, which is the host's own, or NULL. */
static const PackageManager *examine_package_hook(Doctor *d) {
        Strings apt_hooks = apt_values(d, "DPkg::Post-Invoke");
        if (mentions_our_hook(d->arena, apt_hooks)) {
                doctor_note(d, "package-hook", HEALTH_OK, NULL, "apt wakes the service.");
                return &apt_manager;
        }

        Strings rpm_triggers = query_lines(d, ARGV("rpm", "-q", "--filetriggers", PACKAGE_NAME));
        if (mentions_our_hook(d->arena, rpm_triggers)) {
                doctor_note(d, "package-hook", HEALTH_OK, NULL, "rpm wakes the service.");
                return &dnf_manager;
        }

        doctor_note(d, "package-hook", HEALTH_WARNING, "Reinstall the package gpu-lockstep.",
                    "Neither apt nor rpm has our hook, so an upgrade is noticed only by the files that it "
                    "changes.");
        return NULL;
}

static void examine_unattended_upgrades(Doctor *d, const PackageManager *manager) {
        Strings values = apt_values(d, "Unattended-Upgrade::Automatic-Reboot");
        bool reboots = values.n > 0 && matches(text_lower(d->arena, values.items[0]), "1 true yes on with enable");

        if (reboots)
                doctor_note(
                        d, "unattended-upgrades", HEALTH_WARNING,
                        "In /etc/apt/apt.conf.d, set Unattended-Upgrade::Automatic-Reboot \"false\", " FOLLOW_INSTEAD,
                        "It reboots by itself, whatever runs on the GPUs.");
        else if (manager == &apt_manager)
                doctor_note(d, "unattended-upgrades", HEALTH_OK, NULL, "It does not reboot.");
}

static void examine_dnf_automatic(Doctor *d, const PackageManager *manager) {
        const char *reboot = or_else(dnf_automatic_setting(d->root, "commands", "reboot"), "never");

        if (!streq(reboot, "never"))
                doctor_note(d, "dnf-automatic", HEALTH_WARNING,
                            "In " DNF_AUTOMATIC_FILE ", set reboot = never, " FOLLOW_INSTEAD,
                            "It reboots by itself (reboot = %s), whatever runs on the GPUs.", reboot);
        else if (manager == &dnf_manager && dnf_automatic_files(d->root).n > 0)
                doctor_note(d, "dnf-automatic", HEALTH_OK, NULL, "It does not reboot.");
}

static bool state_directory_is_denied(void) {
        if (access(state_directory(), X_OK) == 0)
                return false;
        return errno == EACCES;
}

/* With best=True, one package that cannot be upgraded beside the deferred ones fails the whole run. */
static void examine_other_upgrades(Doctor *d) {
        if (geteuid() != 0) {
                doctor_note(d, "other-upgrades", HEALTH_UNKNOWN, "Run it as root.", "Cannot use dnf's package lists.");
                return;
        }

        HelperReply reply = helper_ask(d->arena, &dnf_manager, HELPER_REHEARSE, (HelperRequest){});
        if (reply.outcome == HELPER_DONE)
                doctor_note(d, "other-upgrades", HEALTH_OK, NULL, "They resolve without the deferred packages.");
        else if (reply.outcome == HELPER_REFUSED)
                doctor_note(d, "other-upgrades", HEALTH_ERROR,
                            "Add the package that it names to excludepkgs under [base] in " DNF_AUTOMATIC_FILE ".",
                            "dnf-automatic would fail, and install no security update: %s.", reply.error);
        else
                doctor_note(d, "other-upgrades", HEALTH_UNKNOWN, "See: " SURVEY_LOG,
                            "Cannot tell whether they resolve: %s.", reply.error);
}

static void examine_gate(Doctor *d) {
        DriverFacts driver = {};

        if (d->site->facts.settings.upgrades != UPGRADES_GATE)
                return;

        probe_pending(&(Probe){ .root = d->root, .arena = d->arena, .facts = &driver });
        const char *refusal = gate_refusal(d->arena, &driver.pending);

        if (state_directory_is_denied())
                doctor_note(d, "gate", HEALTH_UNKNOWN, "Run it as root.", "Cannot read %s.", state_directory());
        else if (!driver.pending.manager && driver.pending.surveyed > 0)
                doctor_note(d, "gate", HEALTH_ERROR, "See: " SURVEY_LOG,
                            "Upgrades=gate, but no package of the driver is installed.");
        else if (!driver.pending.manager)
                doctor_note(d, "gate", HEALTH_ERROR,
                            "That takes a minute or so after the setting has changed. If it lasts, see: " SURVEY_LOG,
                            "Upgrades=gate, but the service has not put the gate up yet.");
        else if (refusal)
                doctor_note(d, "gate", HEALTH_WARNING,
                            "Set Upgrades=follow, unless you want the driver's packages saved for a rollback.", "%s",
                            refusal);
        else if (driver.pending.blocker)
                doctor_note(d, "gate", HEALTH_WARNING, "The driver gets no upgrade until that is fixed.", "%s",
                            driver.pending.blocker);
        else
                doctor_note(d, "gate", HEALTH_OK, NULL, "%s's automatic runs leave the driver to us.",
                            driver.pending.manager);

        if (!streq(driver.pending.manager, dnf_manager.name))
                return;

        if (dnf_is_version_5(d->root))
                doctor_note(d, "dnf5", HEALTH_WARNING,
                            "Watch the first upgrade on a host that you can spare, or set Upgrades=follow.",
                            "The gate is untested with dnf 5. No test has installed packages through its library.");
        examine_other_upgrades(d);
}

static void examine_bridge(Doctor *d, const DriverFacts *driver, const Diagnosis *diagnosis) {
        if (diagnosis->bridged)
                doctor_note(d, "bridge", HEALTH_WARNING, "To see what the reload waits for: `lockstepctl status`.",
                            "New jobs run on module %s, and %s has waited since %s.", driver->loaded,
                            or_else(diagnosis->versions.libraries, "another"),
                            with_age(d->arena, driver->bridge.since));
        else if (driver->bridge.version)
                doctor_note(d, "bridge", HEALTH_OK, NULL, "It is up.");
        else if (driver->bridge.failure)
                doctor_note(d, "bridge", HEALTH_ERROR, "Fix the cause, then run: `lockstepctl bridge`.",
                            "It cannot go up: %s.", driver->bridge.failure);
}

static void examine_kept_driver(Doctor *d, const DriverFacts *driver) {
        if (driver_is_kept(driver))
                doctor_note(d, "kept-driver", HEALTH_OK, NULL, "The files of driver %s will outlive an upgrade.",
                            driver->loaded);
        else if (driver->kept.absence)
                doctor_note(d, "kept-driver", HEALTH_WARNING,
                            "The service keeps the driver's files while the loaded driver is the installed one, if "
                            "there is room.",
                            "There can be no bridge, and a reload loses the GPUs' settings: %s.", driver->kept.absence);
}

/* What leaves the verdict as it is, and will fail at the next load or boot. */
static void examine_findings(Doctor *d, const DriverFacts *driver, const Diagnosis *diagnosis) {
        if (diagnosis->verdict == VERDICT_ABSENT && driver_is_missing(driver))
                doctor_note(d, "finding", HEALTH_WARNING, "Install NVIDIA's driver from .deb or .rpm packages.",
                            "This host has an NVIDIA GPU, and no driver for it.");

        FOREACH(finding, diagnosis->findings)
                if (diagnosis->verdict == VERDICT_OK && finding->severity == SEVERITY_WARNING &&
                    !finding_is(finding, FINDING_BRIDGED))
                        doctor_note(d, "finding", HEALTH_WARNING,
                                    or_else(advice_format(d->arena, finding->advice, REPAIR_COMMAND), NULL), "%s: %s",
                                    finding->code, finding->message);
}

/* The work that runs now, and would hold up every reload until a person acts. */
static void examine_next_repair(Doctor *d, const DriverFacts *driver, const Diagnosis *diagnosis) {
        Facts facts = d->site->facts;
        Usage usage = observe_usage(d->root, facts.settings.stop_units);
        Plan plan = { .remedy = REMEDY_RELOAD };
        const Planner planner = { .arena = d->arena, .f = &facts, .plan = &plan };

        facts.driver = driver;
        facts.diagnosis = diagnosis;
        facts.usage = &usage;
        facts.now = clock_now(CLOCK_REALTIME);
        /* Its jobs end by themselves, and its set-up has checks of its own. */
        facts.slurm = &(SlurmFacts){ .error = "it is not asked" };

        plan_host(&planner);
        plan_pods(&planner);

        FOREACH(blocker, plan.blockers)
                if (blocker->needs_person)
                        doctor_note(d, "next-repair", HEALTH_WARNING,
                                    or_else(blocker->advice.text,
                                            "To see what would lift it: `lockstepctl plan --remedy reload`."),
                                    "It would need a person. %s", blocker->message);
}

/* Just after its install or a reload, the service has yet to keep the driver's files. That is no fault. */
static DriverFacts observe_when_kept(const Doctor *d) {
        usec_t deadline = clock_now(CLOCK_MONOTONIC) + KEEP_TIMEOUT;

        for (;;) {
                DriverFacts driver = observe_driver_files(d->root);
                bool is_being_kept = d->has_service && driver.kept.absence && driver.bridge.outdated;

                if (!is_being_kept || clock_now(CLOCK_MONOTONIC) >= deadline)
                        return driver;
                sleep(1);
        }
}

static void examine_driver(Doctor *d) {
        DriverFacts driver = observe_when_kept(d);
        Diagnosis diagnosis = diagnose(d->arena, &driver);

        examine_kept_driver(d, &driver);
        examine_bridge(d, &driver, &diagnosis);
        examine_findings(d, &driver, &diagnosis);
        if (diagnosis.verdict == VERDICT_OK && !driver.operator_root && !d->is_repairing)
                examine_next_repair(d, &driver, &diagnosis);
}

static void print_checks(Arena *arena, const DoctorOutput *output) {
        static const Colour colours[] = {
                [HEALTH_OK] = COLOUR_NONE,
                [HEALTH_WARNING] = COLOUR_WARNING,
                [HEALTH_ERROR] = COLOUR_BAD,
                [HEALTH_UNKNOWN] = COLOUR_WARNING,
        };

        FOREACH(check, output->checks) {
                bool is_last = check + 1 == output->checks.items + output->checks.n;

                print_field(name_of(&health_names, check->status), colours[check->status],
                            arena_printf(arena, "%s: %s", check->name, check->message));
                if (is_last || !streq(check[1].fix, check->fix))
                        print_field(NULL, COLOUR_NONE, check->fix);
        }
}

static int exit_status_of(const DoctorOutput *output) {
        int status = EXIT_SUCCESS;

        FOREACH(check, output->checks) {
                if (check->status == HEALTH_WARNING || check->status == HEALTH_ERROR)
                        return EXIT_PROBLEM;
                if (check->status == HEALTH_UNKNOWN)
                        status = EXIT_UNKNOWN;
        }
        return status;
}

int command_doctor(const Invocation *in) {
        _cleanup_(site_done) Site site = site_read(in);
        Doctor d = { .arena = in->arena, .root = &in->root, .site = &site };
        bool is_live = root_is_live(&in->root);

        if (is_live)
                examine_service(&d);
        examine_settings(&d);
        examine_hooks(&d);
        examine_driver(&d);

        /* These ask programs and servers, which would not answer for a folder. */
        if (is_live) {
                const PackageManager *manager = examine_package_hook(&d);

                examine_gate(&d);
                examine_unattended_upgrades(&d, manager);
                examine_dnf_automatic(&d, manager);
                doctor_examine_cluster(&d);
                doctor_examine_slurm(&d);
                doctor_examine_lock(&d);
        }

        if (in->json)
                print_encoded(&doctor_output_schema, &d.output);
        else
                print_checks(in->arena, &d.output);
        return exit_status_of(&d.output);
}
