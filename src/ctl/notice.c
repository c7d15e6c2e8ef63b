#include <stdio.h>

#include "core/diagnose/bridge.h"
#include "ctl/ctl.h"
#include "ctl/output.h"
#include "host/observe.h"
#include "store/status.h"

/* At the end of an apt run the service still waits for the lock, so its verdict may be out of date. The versions that
 * are read now decide whether there is a mismatch. */
static Diagnosis diagnose_quickly(const DriverFacts *driver, Verdict known_verdict) {
        Diagnosis diagnosis = { .versions = { .loaded = driver->loaded, .libraries = driver_library_version(driver) } };

        if (!driver_incoming_version(driver))
                diagnosis.verdict = known_verdict == VERDICT_BROKEN ? VERDICT_BROKEN : VERDICT_OK;
        else if (bridge_is_in_use(driver)) {
                diagnosis.verdict = VERDICT_OK;
                diagnosis.bridged = true;
        } else
                diagnosis.verdict = VERDICT_MISMATCH;
        return diagnosis;
}

int command_notice(const Invocation *in) {
        DriverFacts driver = observe_versions(&in->root);
        ServiceStatus story = story_load(&in->root);

        story.diagnosis = diagnose_quickly(&driver, story.known_verdict);

        const char *notice = status_notice(in->arena, &story);
        if (in->json)
                print_message(/* as_json= */ true, notice);
        else if (notice)
                fputs(notice, stdout);
        return EXIT_SUCCESS;
}
