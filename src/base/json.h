#pragma once

#include <json.h>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"

#define JSON_DEPTH_MAX 64

typedef struct json_object Json;

DEFINE_CLEANUP(Json *, json_object_put)
#define _cleanup_json_ _cleanup_(json_object_putp)

/* Exactly one object, and nothing after it. */
int json_parse(Bytes text, Json **ret, Error *error);
/* The text lives as long as the object. */
const char *json_format(Json *json, bool pretty);

/* Readers take a path such as "metadata.name", and give NULL, 0 or false where it leads to nothing of their type. */
Json *json_at(Json *json, const char *path);
const char *json_string(Json *json, const char *path);
char *json_strdup(Arena *arena, Json *json, const char *path);
int64_t json_integer(Json *json, const char *path);
bool json_true(Json *json, const char *path);
/* For a key that has dots in it. */
Json *json_member(Json *object, const char *key);

typedef LIST(Json *) JsonList;
JsonList json_items(Arena *arena, Json *json, const char *path);
Strings json_keys(Arena *arena, Json *object);

/* Writers make the objects on the path, and take over the value. A NULL value or text is JSON's null. */
Json *json_new_string(const char *text);
Json *json_make(Json *json, const char *path);
void json_set(Json *object, const char *key, Json *value);
void json_set_number(Json *object, const char *key, uint64_t number);
void json_set_bool(Json *object, const char *key, bool value);
/* In seconds; 0 is null. */
void json_set_time(Json *object, const char *key, uint64_t usec);
Json *json_set_array(Json *object, const char *key);
/* Adds an empty object to the array. */
Json *json_append(Json *array);
void json_set_string(Json *object, const char *key, const char *text);
