#include <limits.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/json.h"

#define PATH_KEY_MAX 64

DEFINE_CLEANUP(json_tokener *, json_tokener_free)

int json_parse(Bytes text, Json **ret, Error *error) {
        if (text.size >= INT_MAX)
                return fail(error, -EFBIG, "too large");

        _cleanup_(json_tokener_freep) json_tokener *tokener = must(json_tokener_new_ex(JSON_DEPTH_MAX));
        json_tokener_set_flags(tokener, JSON_TOKENER_STRICT);

        /* With the NUL, which tells the tokener that no more is to come. */
        _cleanup_json_ Json *json = json_tokener_parse_ex(tokener, or_else(text.data, ""), (int) text.size + 1);
        enum json_tokener_error result = json_tokener_get_error(tokener);
        if (result != json_tokener_success)
                return fail(error, -EBADMSG, "not JSON: %s", json_tokener_error_desc(result));
        if (!json_object_is_type(json, json_type_object))
                return fail(error, -EBADMSG, "not a JSON object");

        *ret = TAKE_PTR(json);
        return 0;
}

const char *json_format(Json *json, bool pretty) {
        int flags = pretty ? JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED : JSON_C_TO_STRING_PLAIN;

        return must((char *) json_object_to_json_string_ext(json, flags | JSON_C_TO_STRING_NOSLASHESCAPE));
}

Json *json_member(Json *object, const char *key) {
        Json *value = NULL;

        if (!json_object_is_type(object, json_type_object))
                return NULL;
        if (!json_object_object_get_ex(object, key, &value))
                return NULL;
        return value;
}

static Json *walk(Json *json, const char *path, bool make) {
        while (json && *path) {
                size_t n = strcspn(path, ".");
                char key[PATH_KEY_MAX];

                snprintf(key, sizeof key, "%.*s", (int) n, path);
                if (make && !json_member(json, key))
                        json_set(json, key, must(json_object_new_object()));
                json = json_member(json, key);

                path += n;
                if (*path == '.')
                        path++;
        }
        return json;
}

Json *json_at(Json *json, const char *path) {
        return walk(json, path, false);
}

Json *json_make(Json *json, const char *path) {
        return walk(json, path, true);
}

static Json *typed(Json *json, const char *path, json_type type) {
        json = json_at(json, path);
        return json_object_is_type(json, type) ? json : NULL;
}

const char *json_string(Json *json, const char *path) {
        return json_object_get_string(typed(json, path, json_type_string));
}

char *json_strdup(Arena *arena, Json *json, const char *path) {
        return arena_strdup(arena, json_string(json, path));
}

int64_t json_integer(Json *json, const char *path) {
        return json_object_get_int64(typed(json, path, json_type_int));
}

bool json_true(Json *json, const char *path) {
        return json_object_get_boolean(typed(json, path, json_type_boolean));
}

JsonList json_items(Arena *arena, Json *json, const char *path) {
        Json *array = typed(json, path, json_type_array);
        JsonList items = {};

        if (!array)
                return items;

        for (size_t i = 0; i < json_object_array_length(array); i++)
                APPEND(arena, items, json_object_array_get_idx(array, i));
        return items;
}

Strings json_keys(Arena *arena, Json *object) {
        Strings keys = {};

        if (!json_object_is_type(object, json_type_object))
                return keys;

        struct json_object_iterator i = json_object_iter_begin(object);
        struct json_object_iterator end = json_object_iter_end(object);
        while (!json_object_iter_equal(&i, &end)) {
                APPEND(arena, keys, arena_strdup(arena, json_object_iter_peek_name(&i)));
                json_object_iter_next(&i);
        }
        return keys;
}

void json_set(Json *object, const char *key, Json *value) {
        if (json_object_object_add(object, key, value) < 0)
                abort();
}

Json *json_new_string(const char *text) {
        if (!text)
                return NULL;

        /* json-c passes any bytes through, and a process can give itself any name. */
        _cleanup_(arena_freep) Arena *arena = arena_new();
        return must(json_object_new_string(text_valid(arena, text)));
}

void json_set_string(Json *object, const char *key, const char *text) {
        json_set(object, key, json_new_string(text));
}

void json_set_number(Json *object, const char *key, uint64_t number) {
        json_set(object, key, must(json_object_new_int64((int64_t) MIN(number, INT64_MAX))));
}

void json_set_bool(Json *object, const char *key, bool value) {
        json_set(object, key, must(json_object_new_boolean(value)));
}

void json_set_time(Json *object, const char *key, uint64_t usec) {
        if (usec == 0)
                json_set(object, key, NULL);
        else
                json_set_number(object, key, usec / USEC_PER_SEC);
}

Json *json_set_array(Json *object, const char *key) {
        Json *array = must(json_object_new_array());

        json_set(object, key, array);
        return array;
}

Json *json_append(Json *array) {
        Json *item = must(json_object_new_object());

        json_object_array_add(array, item);
        return item;
}
