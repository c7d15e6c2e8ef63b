#pragma once

/* Plain structs to and from D-Bus messages, by the tables of codec.h. A field's place counts here, and its name does
 * not. A number is "t", an enum is its name, and an object is a struct. */

#include "base/bus.h"
#include "base/codec.h"

const char *bus_signature(Arena *arena, const Field *field);

/* Each text is made printable, since D-Bus refuses what is not UTF-8. NULL becomes the empty text. */
int bus_append_field(sd_bus_message *m, const Field *field, const void *object);
/* One after another, with no struct around them. */
int bus_append_fields(sd_bus_message *m, const Schema *schema, const void *object);

/* Outside a list, an empty text becomes NULL. A name that an enum does not have is -EBADMSG. */
int bus_read_field(Arena *arena, sd_bus_message *m, const Field *field, void *object);
int bus_read_fields(Arena *arena, sd_bus_message *m, const Schema *schema, void *object);

/* Whether a reader on the bus would get the same from both objects. */
bool bus_field_is_equal(const Field *field, const void *a, const void *b);
