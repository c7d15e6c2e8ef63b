#include <stdio.h>

#include "base/paths.h"
#include "ctl/daemon-state.h"
#include "ctl/doctor.h"
#include "ctl/output.h"
#include "host/packages/apt-origins.h"
#include "host/packages/dnf-automatic.h"
#include "host/packages/manager.h"
#include "host/packages/pending.h"

#define FOLLOW_INSTEAD "and leave reboots to us with Reboot=when-needed and FollowRebootRequired=yes."

void doctor_note(Doctor *doctor, const char *name, Health health, const char *fix, const char *format, ...) {
        va_list arguments;

        va_start(arguments, format);
        APPEND(doctor->arena, doctor->results,
               { name, health, arena_vprintf(doctor->arena, format, arguments), health == HEALTH_OK ? NULL : fix });
        va_end(arguments);
}

static void examine_service(Doctor *d) {
        _cleanup_bus_ sd_bus *bus = NULL;
        _cleanup_bus_error_ sd_bus_error error = SD_BUS_ERROR_NULL;
        const char *start = "Run: systemctl enable --now gpu-lockstep";
        DaemonState state = {};

        if (sd_bus_open_system(&bus) < 0 || daemon_state_read(d->arena, bus, &state, &error) < 0)
                doctor_note(d, "service", HEALTH_ERROR, start, "The service does not answer on the system bus.");
        else if (state.pause_reason)
                doctor_note(d, "service", HEALTH_WARNING, "Run: lockstepctl resume",
                            "It runs, but repairs are paused: %s.", state.pause_reason);
        else if (root_glob(d->root, "/etc/systemd/system/*.wants/gpu-lockstep.service").n == 0)
                doctor_note(d, "service", HEALTH_WARNING, start, "It runs, but will not after a reboot.");
        else
                doctor_note(d, "service", HEALTH_OK, NULL, "It runs, and is enabled.");

        FOREACH(warning, state.warnings)
                doctor_note(d, warning->code, HEALTH_WARNING, "Fix the cause. The service goes on trying.", "%s",
                            warning->message);
}

static void examine_settings(Doctor *d) {
        const Facts *f = &d->site->facts;

        if (f->settings.error)
                doctor_note(d, "configuration", HEALTH_ERROR, "Fix it, then run: systemctl reload gpu-lockstep", "%s.",
                            f->settings.error);
        else if (f->settings.follow_reboot_required && f->settings.reboot == REBOOT_NEVER)
                doctor_note(d, "configuration", HEALTH_WARNING, "Set Reboot=when-needed.",
                            "FollowRebootRequired=yes only reports while Reboot=never.");
        else
                doctor_note(d, "configuration", HEALTH_OK, NULL, "It has no mistake.");

        FOREACH(refusal, f->hooks.refused)
                doctor_note(d, "hooks", HEALTH_ERROR, "Make it root's alone (chown root, chmod go-w), or remove it.",
                            "%s, so no repair starts.", *refusal);
        if (f->hooks.refused.n == 0 && f->hooks.phases.n > 0)
                doctor_note(d, "hooks", HEALTH_OK, NULL, "There are hooks for: %s.",
                            strings_join(d->arena, f->hooks.phases, ", "));
}

static Strings ask(const Doctor *d, const char *const *argv) {
        Strings lines = {};

        return package_query(d->arena, strings_of(d->arena, argv), USEC_PER_MINUTE, &lines, &(Error){}) < 0 ?
                       (Strings){} :
                       lines;
}

static void examine_package_hook(Doctor *d, Strings apt_settings) {
        const char *wake = "/run/gpu-lockstep/packages-changed";

        if (strstr(strings_join(d->arena, apt_config_values(d->arena, apt_settings, "DPkg::Post-Invoke"), " "), wake))
                doctor_note(d, "package-hook", HEALTH_OK, NULL, "apt wakes the service.");
        else if (strstr(strings_join(d->arena, ask(d, ARGV("rpm", "-q", "--filetriggers", PACKAGE_NAME)), " "), wake))
                doctor_note(d, "package-hook", HEALTH_OK, NULL, "rpm wakes the service.");
        else
                doctor_note(d, "package-hook", HEALTH_WARNING, "Reinstall the package gpu-lockstep.",
                            "Neither apt nor rpm has our hook, so an upgrade is noticed only by the files that it "
                            "changes.");
}

static void examine_rebooters(Doctor *d, Strings apt_settings) {
        Strings values = apt_config_values(d->arena, apt_settings, "Unattended-Upgrade::Automatic-Reboot");
        const char *dnf = label_get(dnf_automatic_section(d->arena, dnf_automatic_read(d->root), "commands"), "reboot");

        if (values.n > 0 && matches(text_lower(d->arena, values.items[0]), "1 true yes on with enable"))
                doctor_note(
                        d, "unattended-upgrades", HEALTH_WARNING,
                        "In /etc/apt/apt.conf.d, set Unattended-Upgrade::Automatic-Reboot \"false\", " FOLLOW_INSTEAD,
                        "It reboots by itself, whatever runs on the GPUs.");
        else if (apt_settings.n > 0)
                doctor_note(d, "unattended-upgrades", HEALTH_OK, NULL, "It does not reboot.");

        if (!isempty(dnf) && !streq(dnf, "never"))
                doctor_note(d, "dnf-automatic", HEALTH_WARNING,
                            "In " DNF_AUTOMATIC_FILE ", set reboot = never, " FOLLOW_INSTEAD,
                            "It reboots by itself (reboot = %s), whatever runs on the GPUs.", dnf);
        else if (root_exists(d->root, DNF_AUTOMATIC_FILE))
                doctor_note(d, "dnf-automatic", HEALTH_OK, NULL, "It does not reboot.");
}

static void examine_gate(Doctor *d) {
        DriverFacts driver = {};

        if (d->site->facts.settings.upgrades != UPGRADES_GATE)
                return;

        probe_pending(&(Probe){ d->root, d->arena, &driver });
        if (access(state_directory(), X_OK) < 0 && errno == EACCES)
                doctor_note(d, "gate", HEALTH_UNKNOWN, "Run it as root.", "Cannot read %s.", state_directory());
        else if (!driver.pending.manager)
                doctor_note(d, "gate", HEALTH_ERROR, "See: journalctl -u gpu-lockstep-survey", "Upgrades=gate, but %s.",
                            driver.pending.surveyed > 0 ? "no package of the driver is installed" :
                                                          "the service has not put the gate up");
        else if (driver.pending.objection)
                doctor_note(d, "gate", HEALTH_WARNING, "The driver gets no upgrade until that is fixed.", "%s",
                            driver.pending.objection);
        else
                doctor_note(d, "gate", HEALTH_OK, NULL, "%s's automatic runs leave the driver to us.",
                            driver.pending.manager);
}

int command_doctor(const Invocation *in) {
        static const char *const names[] = { "ok", "warning", "error", "unknown" };
        static const Colour colours[] = { COLOUR_GOOD, COLOUR_WARNING, COLOUR_BAD, COLOUR_WARNING };
        _cleanup_(site_done) Site site = site_read(in);
        Doctor d = { in->arena, &in->root, &site, {} };
        Strings apt_settings = ask(&d, ARGV("apt-config", "dump"));
        bool problem = false, unknown = false;

        examine_service(&d);
        examine_settings(&d);
        examine_package_hook(&d, apt_settings);
        examine_gate(&d);
        examine_rebooters(&d, apt_settings);
        doctor_examine_cluster(&d);

        _cleanup_json_ Json *json = must(json_object_new_object());
        Json *checks = json_set_array(json, "checks");
        FOREACH(result, d.results) {
                Json *item = json_append(checks);

                json_set_string(item, "name", result->name);
                json_set_string(item, "status", names[result->health]);
                json_set_string(item, "message", result->message);
                json_set_string(item, "fix", result->fix);
                problem |= result->health == HEALTH_WARNING || result->health == HEALTH_ERROR;
                unknown |= result->health == HEALTH_UNKNOWN;

                if (!in->json) {
                        print_field(names[result->health], result->fix ? colours[result->health] : COLOUR_NONE,
                                    arena_printf(in->arena, "%s: %s", result->name, result->message));
                        print_field(NULL, COLOUR_NONE, result->fix);
                }
        }

        if (in->json)
                print_json(TAKE_PTR(json));
        return problem ? EXIT_PROBLEM : unknown ? EXIT_UNKNOWN : EXIT_SUCCESS;
}
