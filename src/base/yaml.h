#pragma once

#include "base/json.h"

/* Reads the first document, YAML or JSON, which has to be a mapping. Scalars become strings, and null becomes null.
 * The error starts with the line: "12: ...". */
int yaml_parse(Bytes text, Json **ret, Error *error);
