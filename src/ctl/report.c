#include <stdio.h>

#include "base/log.h"
#include "ctl/ctl.h"
#include "ctl/output.h"
#include "ctl/schemas.h"
#include "host/observe.h"
#include "host/report.h"

int command_report(const Invocation *in) {
        Sightings sightings = {};
        const Root root = { .arena = in->arena, .folder = in->root.folder, .sightings = &sightings };
        const char *path = in->arguments.items[0];
        Error error;

        DriverFacts driver = observe_driver(&root);
        Diagnosis diagnosis = diagnose(in->arena, &driver);

        /* The diagnosis goes in too, for what the files cannot show: nvidia-smi, live locks, and what could not be
         * read. */
        _cleanup_json_ Json *json = codec_encode(&diagnosis_schema, &diagnosis);
        root_note(&root, "/lockstepctl-check.json", json_format(json, true));

        int r = report_write(sightings, path, &error);
        if (r < 0)
                return log_error(EXIT_FAILURE, "No report was written: %s.", error.message);

        if (in->json)
                print_encoded(&report_output_schema, &(ReportOutput){ .file = path });
        else
                printf("Wrote %s. Unpack it with tar -xpf, then run: lockstepctl check --root FOLDER\n",
                       text_printable(in->arena, path));

        FOREACH(file, driver.unreadable)
                log_warning("It lacks %s: %s.", file->path, file->cause);
        return EXIT_SUCCESS;
}
