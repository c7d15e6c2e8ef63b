#include "ctl/ctl.h"
#include "ctl/output.h"
#include "ctl/schemas.h"
#include "host/observe.h"
#include "store/status.h"

/* A driver that has failed its test can still have the verdict ok, since `check` runs no CUDA. */
static void print_failure(Blockers blockers) {
        FOREACH(blocker, blockers)
                if (blocker_is_failure(blocker))
                        print_blockers((Blockers){ blocker, 1 });
}

int command_check(const Invocation *in) {
        DriverFacts driver = observe_driver(&in->root);
        Diagnosis diagnosis = diagnose(in->arena, &driver);
        ServiceStatus story = story_load(&in->root);

        findings_adapt(in->arena, &diagnosis, story.repair_command);

        if (in->json)
                print_encoded(&diagnosis_schema, &diagnosis);
        else {
                print_diagnosis(&diagnosis);
                print_failure(story.blockers);
                print_findings(&diagnosis);
        }

        if (diagnosis.verdict == VERDICT_UNKNOWN)
                return EXIT_UNKNOWN;
        if (verdict_is_failing(diagnosis.verdict))
                return EXIT_PROBLEM;
        return EXIT_SUCCESS;
}
