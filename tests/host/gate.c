/* Calls the gate as the units of a survey and an upgrade do, for test_gate_apt.py and test_gate_dnf.py.
 *
 * Usage: gate survey|install|lift */

#include <stdio.h>

#include "host/observe.h"
#include "host/upgrade/gate.h"

static int install(Error *error) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        DriverFacts driver = observe_driver_files(&(Root){ .arena = arena });

        Status status = gate_install(&driver.pending, error);
        printf("%s\n", name_of(&status_names, status));
        return 0;
}

int main(int argc, char **argv) {
        Error error = {};
        int r;

        if (streq(argv[1], "survey"))
                r = gate_survey(&error);
        else if (streq(argv[1], "install"))
                r = install(&error);
        else
                r = gate_lift(&error);

        printf("%s\n", error.message);
        return r < 0;
}
