#pragma once

#include "base/json.h"

/* Reads the first document, YAML or JSON, which has to be a mapping. Scalars become strings, and null becomes null.
 * The error starts with the line: "12: ...". */
int yaml_parse(Bytes text, Json **ret, Error *error);

/* These write back what yaml_parse() has read, with the types that it had in the text. Comments are lost, and aliases
 * are expanded. NULL if it is too large or too deep. */
const char *yaml_format(Arena *arena, Json *json, size_t limit);
const char *yaml_format_as_json(Arena *arena, Json *json, size_t limit);
