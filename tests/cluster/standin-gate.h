#pragma once

/* Stands in for the package manager behind the gate. Its folder has three files: "offer", which the test
 * writes, has the version in the repository; "saved" has the way back; and "survey" has what the last survey saw. */

#include "base/root.h"
#include "core/diagnose/driver.h"

void standin_gate_survey(const Root *root, const char *folder, const char *choice);
void standin_gate_lift(Arena *arena, const char *folder);
/* Fills in `pending` and `saved`. */
void standin_gate_probe(Arena *arena, const char *folder, DriverFacts *driver);
