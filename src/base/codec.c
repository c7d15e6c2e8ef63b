#include "base/codec.h"

/* The layout of every LIST(). Copied in and out, since its real type is another. */
typedef LIST(char) AnyList;

static Json *encode_field(const Field *field, const void *value);

static Field item_of(const Field *list, size_t *ret_size) {
        *ret_size = list->type == FIELD_STRINGS ? sizeof(const char *) : ((const Schema *) list->detail)->size;
        return (Field){ list->name, list->type == FIELD_STRINGS ? FIELD_STRING : FIELD_OBJECT, 0, list->detail };
}

static Json *encode_list(const Field *field, const void *value) {
        Json *array = must(json_object_new_array());
        AnyList list;
        size_t size;
        Field item = item_of(field, &size);

        memcpy(&list, value, sizeof list);
        for (size_t i = 0; i < list.n; i++)
                json_object_array_add(array, encode_field(&item, list.items + i * size));
        return array;
}

static Json *encode_field(const Field *field, const void *value) {
        switch (field->type) {
        case FIELD_STRING:
                return json_new_string(*(const char *const *) value);
        case FIELD_BOOL:
                return must(json_object_new_boolean(*(const bool *) value));
        case FIELD_NUMBER:
                return must(json_object_new_int64((int64_t) MIN(*(const uint64_t *) value, INT64_MAX)));
        case FIELD_ENUM:
                return json_new_string(name_of(field->detail, *(const unsigned *) value));
        case FIELD_OBJECT:
                return codec_encode(field->detail, value);
        default:
                return encode_list(field, value);
        }
}

Json *codec_encode(const Schema *schema, const void *object) {
        Json *json = must(json_object_new_object());

        for (const Field *field = schema->fields; field < schema->fields + schema->n_fields; field++)
                json_set(json, field->name, encode_field(field, (const char *) object + field->offset));
        return json;
}

static int decode_field(Arena *arena, const Field *field, Json *json, void *value, Error *error);

static int decode_list(Arena *arena, const Field *field, Json *json, void *value, Error *error) {
        AnyList list = {};
        size_t size;
        Field item = item_of(field, &size);

        for (; list.n < json_object_array_length(json); list.n++) {
                list.items = arena_grow(arena, list.items, list.n, size);

                int r = decode_field(arena, &item, json_object_array_get_idx(json, list.n), list.items + list.n * size,
                                     error);
                if (r < 0)
                        return r;
        }

        memcpy(value, &list, sizeof list);
        return 0;
}

static int decode_field(Arena *arena, const Field *field, Json *json, void *value, Error *error) {
        static const json_type expected[] = {
                [FIELD_STRING] = json_type_string, [FIELD_BOOL] = json_type_boolean,  [FIELD_NUMBER] = json_type_int,
                [FIELD_ENUM] = json_type_string,   [FIELD_STRINGS] = json_type_array, [FIELD_OBJECT] = json_type_object,
                [FIELD_LIST] = json_type_array,
        };

        if (!json_object_is_type(json, expected[field->type]) || json_integer(json, "") < 0)
                return fail(error, -EBADMSG, "\"%s\" has a value of the wrong kind", field->name);

        switch (field->type) {
        case FIELD_STRING:
                *(const char **) value = json_strdup(arena, json, "");
                return 0;
        case FIELD_BOOL:
                *(bool *) value = json_true(json, "");
                return 0;
        case FIELD_NUMBER:
                *(uint64_t *) value = (uint64_t) json_integer(json, "");
                return 0;
        case FIELD_ENUM: {
                int number = value_of(field->detail, json_string(json, ""));
                if (number < 0)
                        return fail(error, -EBADMSG, "\"%s\" has the unknown value \"%s\"", field->name,
                                    json_string(json, ""));

                *(unsigned *) value = (unsigned) number;
                return 0;
        }
        case FIELD_OBJECT:
                return codec_decode(arena, field->detail, json, value, error);
        default:
                return decode_list(arena, field, json, value, error);
        }
}

int codec_decode(Arena *arena, const Schema *schema, Json *json, void *object, Error *error) {
        for (const Field *field = schema->fields; field < schema->fields + schema->n_fields; field++) {
                Json *member = json_member(json, field->name);

                int r = member ? decode_field(arena, field, member, (char *) object + field->offset, error) : 0;
                if (r < 0)
                        return r;
        }
        return 0;
}

const char *codec_format(Arena *arena, const Schema *schema, int format, const void *object) {
        _cleanup_json_ Json *json = codec_encode(schema, object);

        json_set_number(json, "format", (uint64_t) format);
        return arena_printf(arena, "%s\n", json_format(json, true));
}

int codec_parse(Arena *arena, const Schema *schema, int format, Bytes text, void *object, Error *error) {
        _cleanup_json_ Json *json = NULL;
        const char *first = schema->fields[0].name;

        int r = json_parse(text, &json, error);
        if (r < 0)
                return r;
        if (json_integer(json, "format") > format)
                return fail(error, -EPROTONOSUPPORT, "it is from a newer version of gpu-lockstep");
        if (json_integer(json, "format") != format || !json_member(json, first))
                return fail(error, -EBADMSG, "it has no format number or no %s", first);
        return codec_decode(arena, schema, json, object, error);
}
