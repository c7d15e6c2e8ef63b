#pragma once

/* Reading the records that earlier releases wrote. A new revision keeps the format's number, and gets a migration. */

#include "base/json.h"
#include "core/repair/record.h"

#define RECORD_REVISION 3

/* For a record that has been decoded from that JSON: works out what its revision did not store. */
int record_migrate(Arena *arena, Json *json, Record *record, Error *error);
