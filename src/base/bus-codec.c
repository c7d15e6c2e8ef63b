#include "base/bus-codec.h"

/* Any LIST(), and its item as a field of its own. */
typedef struct Items {
        LIST(char) list;
        Field field;
        size_t size;
} Items;

typedef LIST(const Field) Fields;

static Fields fields_of(const Schema *schema) {
        return (Fields){ schema->fields, schema->n_fields };
}

static Items items_of(const Field *field, const void *value) {
        Items items = { .field = { .type = FIELD_STRING }, .size = sizeof(const char *) };

        if (field->type == FIELD_ENUMS) {
                items.field = (Field){ .type = FIELD_ENUM, .detail = field->detail };
                items.size = sizeof(unsigned);
        } else if (field->type == FIELD_LIST) {
                items.field = (Field){ .type = FIELD_OBJECT, .detail = field->detail };
                items.size = ((const Schema *) field->detail)->size;
        }

        /* The real list has another type. */
        if (value)
                memcpy(&items.list, value, sizeof items.list);
        return items;
}

static const char *schema_signature(Arena *arena, const Schema *schema) {
        Strings parts = {};

        FOREACH(field, fields_of(schema))
                APPEND(arena, parts, bus_signature(arena, field));
        return strings_join(arena, parts, "");
}

const char *bus_signature(Arena *arena, const Field *field) {
        switch (field->type) {
        case FIELD_STRING:
        case FIELD_ENUM:
                return "s";
        case FIELD_BOOL:
                return "b";
        case FIELD_NUMBER:
                return "t";
        case FIELD_OBJECT:
                return arena_printf(arena, "(%s)", schema_signature(arena, field->detail));
        case FIELD_STRINGS:
        case FIELD_ENUMS:
                return "as";
        case FIELD_LIST:
                return arena_printf(arena, "a(%s)", schema_signature(arena, field->detail));
        }
        abort();
}

static int append_struct(Arena *arena, sd_bus_message *m, const Schema *schema, const void *value) {
        int r = sd_bus_message_open_container(m, 'r', schema_signature(arena, schema));
        if (r < 0)
                return r;

        r = bus_append_fields(m, schema, value);
        if (r < 0)
                return r;

        return sd_bus_message_close_container(m);
}

static int append_array(Arena *arena, sd_bus_message *m, Items items) {
        int r = sd_bus_message_open_container(m, 'a', bus_signature(arena, &items.field));
        if (r < 0)
                return r;

        for (size_t i = 0; i < items.list.n; i++) {
                r = bus_append_field(m, &items.field, items.list.items + i * items.size);
                if (r < 0)
                        return r;
        }
        return sd_bus_message_close_container(m);
}

int bus_append_field(sd_bus_message *m, const Field *field, const void *object) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        const void *value = (const char *) object + field->offset;

        switch (field->type) {
        case FIELD_STRING:
                return sd_bus_message_append(m, "s", text_printable(arena, or_else(*(const char *const *) value, "")));
        case FIELD_ENUM:
                return sd_bus_message_append(m, "s", name_of(field->detail, *(const unsigned *) value));
        case FIELD_BOOL:
                return sd_bus_message_append(m, "b", *(const bool *) value);
        case FIELD_NUMBER:
                return sd_bus_message_append(m, "t", *(const uint64_t *) value);
        case FIELD_OBJECT:
                return append_struct(arena, m, field->detail, value);
        case FIELD_STRINGS:
        case FIELD_ENUMS:
        case FIELD_LIST:
                return append_array(arena, m, items_of(field, value));
        }
        abort();
}

int bus_append_fields(sd_bus_message *m, const Schema *schema, const void *object) {
        FOREACH(field, fields_of(schema)) {
                int r = bus_append_field(m, field, object);
                if (r < 0)
                        return r;
        }
        return 0;
}

static int read_field(Arena *arena, sd_bus_message *m, const Field *field, void *object, bool in_list);

static int read_text(Arena *arena, sd_bus_message *m, const char **value, bool in_list) {
        const char *text = NULL;

        int r = sd_bus_message_read(m, "s", &text);
        if (r < 0)
                return r;

        *value = arena_strdup(arena, in_list ? text : or_else(text, NULL));
        return 0;
}

static int read_enum(sd_bus_message *m, const Names *names, unsigned *value) {
        const char *name = NULL;

        int r = sd_bus_message_read(m, "s", &name);
        if (r < 0)
                return r;

        r = value_of(names, name);
        if (r < 0)
                return -EBADMSG;

        *value = (unsigned) r;
        return 0;
}

static int read_bool(sd_bus_message *m, bool *value) {
        int number = 0;

        int r = sd_bus_message_read(m, "b", &number);
        if (r < 0)
                return r;

        *value = number;
        return 0;
}

static int read_struct(Arena *arena, sd_bus_message *m, const Schema *schema, void *value, bool in_list) {
        int r = sd_bus_message_enter_container(m, 'r', schema_signature(arena, schema));
        if (r < 0)
                return r;

        FOREACH(field, fields_of(schema)) {
                r = read_field(arena, m, field, value, in_list);
                if (r < 0)
                        return r;
        }
        return sd_bus_message_exit_container(m);
}

static int read_array(Arena *arena, sd_bus_message *m, const Field *field, void *value) {
        Items items = items_of(field, NULL);

        int r = sd_bus_message_enter_container(m, 'a', bus_signature(arena, &items.field));
        if (r < 0)
                return r;

        for (; sd_bus_message_at_end(m, false) == 0; items.list.n++) {
                items.list.items = arena_grow(arena, items.list.items, items.list.n, items.size);

                r = read_field(arena, m, &items.field, items.list.items + items.list.n * items.size, true);
                if (r < 0)
                        return r;
        }

        memcpy(value, &items.list, sizeof items.list);
        return sd_bus_message_exit_container(m);
}

static int read_field(Arena *arena, sd_bus_message *m, const Field *field, void *object, bool in_list) {
        void *value = (char *) object + field->offset;

        switch (field->type) {
        case FIELD_STRING:
                return read_text(arena, m, value, in_list);
        case FIELD_ENUM:
                return read_enum(m, field->detail, value);
        case FIELD_BOOL:
                return read_bool(m, value);
        case FIELD_NUMBER:
                return sd_bus_message_read(m, "t", value);
        case FIELD_OBJECT:
                return read_struct(arena, m, field->detail, value, in_list);
        case FIELD_STRINGS:
        case FIELD_ENUMS:
        case FIELD_LIST:
                return read_array(arena, m, field, value);
        }
        abort();
}

int bus_read_field(Arena *arena, sd_bus_message *m, const Field *field, void *object) {
        return read_field(arena, m, field, object, /* in_list= */ false);
}

int bus_read_fields(Arena *arena, sd_bus_message *m, const Schema *schema, void *object) {
        FOREACH(field, fields_of(schema)) {
                int r = bus_read_field(arena, m, field, object);
                if (r < 0)
                        return r;
        }
        return 0;
}

static bool items_are_equal(Items a, Items b) {
        if (a.list.n != b.list.n)
                return false;

        for (size_t i = 0; i < a.list.n; i++)
                if (!bus_field_is_equal(&a.field, a.list.items + i * a.size, b.list.items + i * b.size))
                        return false;
        return true;
}

bool bus_field_is_equal(const Field *field, const void *a, const void *b) {
        const void *x = (const char *) a + field->offset;
        const void *y = (const char *) b + field->offset;

        switch (field->type) {
        case FIELD_STRING:
                return streq(or_else(*(const char *const *) x, NULL), or_else(*(const char *const *) y, NULL));
        case FIELD_ENUM:
                return *(const unsigned *) x == *(const unsigned *) y;
        case FIELD_BOOL:
                return *(const bool *) x == *(const bool *) y;
        case FIELD_NUMBER:
                return *(const uint64_t *) x == *(const uint64_t *) y;
        case FIELD_OBJECT:
                FOREACH(member, fields_of(field->detail))
                        if (!bus_field_is_equal(member, x, y))
                                return false;
                return true;
        case FIELD_STRINGS:
        case FIELD_ENUMS:
        case FIELD_LIST:
                return items_are_equal(items_of(field, x), items_of(field, y));
        }
        abort();
}
