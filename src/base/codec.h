#pragma once

/* Plain structs to and from JSON, by table. */

#include "base/json.h"

typedef enum FieldType {
        FIELD_STRING,
        FIELD_BOOL,
        FIELD_NUMBER,
        FIELD_ENUM,
        FIELD_STRINGS,
        FIELD_ENUMS,
        FIELD_OBJECT,
        FIELD_LIST
} FieldType;

typedef struct Field {
        const char *name;
        FieldType type;
        size_t offset;
        const void *detail; /* an enum's Names, or the Schema of an object or of a list's items */
} Field;

typedef struct Schema {
        const Field *fields;
        size_t n_fields;
        size_t size;
} Schema;

/* These name the members of the struct that the macro SELF stands for. A member of another type does not compile. */
#define FIELD_OF(name, member, type, c_type, detail) \
        { name, type, _Generic(((SELF *) NULL)->member, c_type : offsetof(SELF, member)), detail }
#define STRING_AS(name, member) FIELD_OF(name, member, FIELD_STRING, const char *, NULL)
#define BOOL_AS(name, member) FIELD_OF(name, member, FIELD_BOOL, bool, NULL)
#define NUMBER_AS(name, member) FIELD_OF(name, member, FIELD_NUMBER, uint64_t, NULL)
#define ENUM_AS(name, member, names) FIELD_OF(name, member, FIELD_ENUM, unsigned, &(names))
#define OBJECT_AS(name, member, schema) FIELD_OF(name, member, FIELD_OBJECT, default, &(schema))

#define STRING(member) STRING_AS(#member, member)
#define BOOL(member) BOOL_AS(#member, member)
#define NUMBER(member) NUMBER_AS(#member, member)
#define ENUM(member, names) ENUM_AS(#member, member, names)
#define OBJECT(member, schema) OBJECT_AS(#member, member, schema)
#define STRINGS(member) FIELD_OF(#member, member, FIELD_STRINGS, Strings, NULL)
#define ENUMS(member, names) FIELD_OF(#member, member, FIELD_ENUMS, default, &(names))
#define OBJECTS(member, schema) FIELD_OF(#member, member, FIELD_LIST, default, &(schema))

#define SCHEMA(...) \
        { (const Field[]){ __VA_ARGS__ }, sizeof((const Field[]){ __VA_ARGS__ }) / sizeof(Field), sizeof(SELF) }

Json *codec_encode(const Schema *schema, const void *object);
/* Adds the fields to an object that is there already. */
void codec_encode_into(Json *json, const Schema *schema, const void *object);
/* A field that is missing stays zero and one that is not known is skipped, so that fields can be added. A value of
 * the wrong kind is an error. */
int codec_decode(Arena *arena, const Schema *schema, Json *json, void *object, Error *error);

/* A stored file: the same, with the member "format". */
const char *codec_format(Arena *arena, const Schema *schema, int format, const void *object);
/* For a file that is decoded by more than one schema: checks its format, and that it has the schema's first field. */
int codec_open(const Schema *schema, int format, Bytes text, Json **ret, Error *error);
int codec_parse(Arena *arena, const Schema *schema, int format, Bytes text, void *object, Error *error);
