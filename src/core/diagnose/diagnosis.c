#include "core/diagnose/diagnosis.h"
#include "core/diagnose/findings.h"

DEFINE_NAMES(verdict_names, "unknown", "ok", "mismatch", "broken", "absent");
DEFINE_NAMES(remedy_names, "none", "refresh", "load", "reload", "reboot", "manual");
DEFINE_NAMES(severity_names, "error", "warning", "info");

static bool module_fits(const Module *module, const char *libraries) {
        /* A signature that cannot be judged is no reason for another remedy. The plan blocks on it. */
        return libraries && streq(module->version, libraries) && module->missing_firmware.n == 0 &&
               module->signature_passes != ANSWER_NO;
}

static size_t gpus_for_us(const DriverFacts *driver) {
        size_t n = 0;

        FOREACH(gpu, driver->gpus)
                n += !gpu_is_passed_through(gpu);
        return n;
}

static bool is_uncertain(const DriverFacts *driver) {
        FOREACH(unreadable, driver->unreadable)
                if (unreadable->essential)
                        return true;
        return driver->transaction.sign;
}

static bool is_absent(const DriverFacts *driver) {
        bool installed = driver->disk.path || driver->next.path || driver->libraries.n > 0;

        return !driver->loaded && (!installed || driver->operator_root || gpus_for_us(driver) == 0);
}

static bool needs_person(const DriverFacts *driver) {
        const char *libraries = driver_library_version(driver);

        FOREACH(library, driver->libraries)
                if (!streq(library->version, libraries))
                        return true;
        FOREACH(gpu, driver->gpus)
                if (gpu_is_taken(gpu))
                        return true;

        return !libraries || driver->unfinished_packages.n > 0 ||
               (driver->has_switch && fabric_manager_differs(driver));
}

static bool needs_refresh(const DriverFacts *driver) {
        FOREACH(spec, driver->cdi_specs)
                if (!spec->foreign)
                        return true;
        return driver->device_nodes.n > 0 || initramfs_is_stale(driver);
}

static Remedy remedy_for(const DriverFacts *driver) {
        const char *libraries = driver_library_version(driver);

        if (driver->gpus.n > 0 && gpus_for_us(driver) == 0)
                return REMEDY_NONE;
        if (needs_person(driver))
                return REMEDY_MANUAL;

        if (streq(driver->loaded, libraries))
                return needs_refresh(driver) ? REMEDY_REFRESH : driver->smi.failure ? REMEDY_MANUAL : REMEDY_NONE;

        /* A blacklist only stops loading by alias, so hosts run with one. What is loaded was wanted. */
        if (driver->blacklist && !driver->loaded)
                return REMEDY_MANUAL;
        if (module_fits(&driver->disk, libraries))
                return driver->loaded ? REMEDY_RELOAD : REMEDY_LOAD;
        return module_fits(&driver->next, libraries) ? REMEDY_REBOOT : REMEDY_MANUAL;
}

static void sort_findings(Arena *arena, Diagnosis *d) {
        Diagnosis sorted = {};

        for (Severity severity = SEVERITY_ERROR; severity <= SEVERITY_INFO; severity++)
                FOREACH(finding, d->findings)
                        if (finding->severity == severity)
                                APPEND(arena, sorted.findings, *finding);
        d->findings = sorted.findings;
}

Diagnosis diagnose(Arena *arena, const DriverFacts *driver) {
        Diagnosis d = { .versions = { driver->loaded, driver->disk.version, driver_library_version(driver) } };

        if (is_uncertain(driver))
                d.verdict = VERDICT_UNKNOWN;
        else if (is_absent(driver))
                d.verdict = VERDICT_ABSENT;
        else if (driver->operator_root)
                d.verdict = VERDICT_OK;
        else {
                d.remedy = remedy_for(driver);
                findings_add_faults(arena, driver, &d);
                sort_findings(arena, &d);

                if (driver->loaded && driver_incoming_version(driver))
                        d.verdict = VERDICT_MISMATCH;
                else if (d.findings.n > 0 && d.findings.items[0].severity == SEVERITY_ERROR)
                        d.verdict = VERDICT_BROKEN;
                else
                        d.verdict = VERDICT_OK;
        }

        findings_add_circumstances(arena, driver, &d);
        sort_findings(arena, &d);
        return d;
}

const char *diagnosis_explain(Arena *arena, const Diagnosis *diagnosis) {
        if (diagnosis->findings.n == 0)
                return diagnosis->verdict == VERDICT_OK ? "The driver is healthy." :
                                                          "There is no driver to look after.";

        const Finding *first = diagnosis->findings.items;
        return text_trim(arena, arena_printf(arena, "%s %s", first->message, first->advice));
}

const char *diagnosis_explain_errors(Arena *arena, const Diagnosis *diagnosis) {
        Strings parts = {};

        FOREACH(finding, diagnosis->findings)
                if (finding->severity == SEVERITY_ERROR)
                        APPEND(arena, parts,
                               text_trim(arena, arena_printf(arena, "%s %s", finding->message, finding->advice)));
        return parts.n > 0 ? strings_join(arena, parts, " ") : diagnosis_explain(arena, diagnosis);
}

const char *next_boot_objection(Arena *arena, const DriverFacts *driver, const Diagnosis *diagnosis) {
        const Module *next = &driver->next;

        if (needs_person(driver))
                return diagnosis_explain_errors(arena, diagnosis);
        if (!next->release)
                return "Cannot tell which kernel the next boot starts.";
        if (driver->blacklist)
                return arena_printf(arena, "After a reboot, %s would keep the module out.", driver->blacklist);
        if (!module_fits(next, diagnosis->versions.libraries))
                return arena_printf(arena,
                                    "The next boot starts kernel %s, which has no module %s that it can load; see "
                                    "lockstepctl check.",
                                    next->release, diagnosis->versions.libraries);
        if (next->signature_passes != ANSWER_YES)
                return arena_printf(arena, "Cannot tell whether kernel %s will accept the module: %s.", next->release,
                                    or_else(next->signature_detail, "it has no signature"));
        return NULL;
}

const char *diagnosis_headline(Arena *arena, const Diagnosis *diagnosis) {
        const char *verdict = name_of(&verdict_names, diagnosis->verdict);
        const Versions *v = &diagnosis->versions;

        if (diagnosis->verdict == VERDICT_UNKNOWN || diagnosis->verdict == VERDICT_ABSENT)
                return verdict;
        if (diagnosis->verdict == VERDICT_OK)
                return arena_printf(arena, "%s: driver %s", verdict, v->loaded);
        return arena_printf(arena, "%s: module %s, libraries %s", verdict, or_else(v->loaded, "not loaded"),
                            or_else(v->libraries, "missing"));
}
