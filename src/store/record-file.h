#pragma once

#include "base/codec.h"
#include "base/error.h"
#include "base/root.h"
#include "core/repair/record.h"

extern const Schema state_time_schema;

const char *record_path(Arena *arena);

const char *record_format(Arena *arena, const Record *record);
int record_parse(Arena *arena, Bytes text, Record *ret, Error *error);

/* With no file, an idle record. */
int record_load(const Root *root, Record *ret, Error *error);
