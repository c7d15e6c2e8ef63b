#include <stdio.h>

#include "base/log.h"
#include "base/yaml.h"
#include "ctl/ctl.h"
#include "ctl/output.h"

/* Built in, so that lockstepctl works when it is copied alone. */
static const char manifest[] =
#include "manifest.inc"
        ;

int command_manifest(const Invocation *in) {
        Json *json = NULL;
        Error error;

        if (!in->json) {
                fputs(manifest, stdout);
                return EXIT_SUCCESS;
        }

        int r = yaml_parse((Bytes){ manifest, strlen(manifest) }, &json, &error);
        if (r < 0)
                return log_error(EXIT_FAILURE, "The built-in manifest is damaged at line %s.", error.message);

        print_json(json);
        return EXIT_SUCCESS;
}
