#include <yaml.h>

#include "base/yaml.h"

typedef struct Reader {
        yaml_parser_t parser;
        yaml_event_t event;
        Json *anchors;
        Error *error;
} Reader;

static void reader_done(Reader *reader) {
        yaml_event_delete(&reader->event);
        yaml_parser_delete(&reader->parser);
        json_object_put(reader->anchors);
}

static int advance(Reader *reader) {
        yaml_event_delete(&reader->event);
        if (!yaml_parser_parse(&reader->parser, &reader->event))
                return fail(reader->error, -EBADMSG, "%zu: %s", reader->parser.problem_mark.line + 1,
                            or_else(reader->parser.problem, "not YAML"));
        return 0;
}

static int refuse(Reader *reader, const char *why) {
        return fail(reader->error, -EBADMSG, "%zu: %s", reader->event.start_mark.line + 1, why);
}

static int read_node(Reader *reader, unsigned depth, Json **ret);

static int read_item(Reader *reader, unsigned depth, Json *array) {
        Json *item = NULL;

        int r = read_node(reader, depth, &item);
        if (r < 0)
                return r;

        json_object_array_add(array, item);
        return 0;
}

static int read_key_and_value(Reader *reader, unsigned depth, Json *object) {
        _cleanup_json_ Json *key = NULL;
        Json *value = NULL;

        int r = read_node(reader, depth, &key);
        if (r < 0)
                return r;

        const char *name = json_string(key, "");
        if (!name)
                return refuse(reader, "a key has to be text");

        r = advance(reader);
        if (r < 0)
                return r;

        r = read_node(reader, depth, &value);
        if (r < 0)
                return r;

        json_set(object, name, value);
        return 0;
}

static int read_members(Reader *reader, unsigned depth, Json *parent) {
        for (;;) {
                int r = advance(reader);
                if (r < 0)
                        return r;
                if (reader->event.type == YAML_MAPPING_END_EVENT || reader->event.type == YAML_SEQUENCE_END_EVENT)
                        return 0;

                if (json_object_is_type(parent, json_type_object))
                        r = read_key_and_value(reader, depth + 1, parent);
                else
                        r = read_item(reader, depth + 1, parent);
                if (r < 0)
                        return r;
        }
}

/* NULL is JSON's null. */
static Json *scalar_to_json(const yaml_event_t *event) {
        const char *text = (const char *) event->data.scalar.value;
        bool is_plain = event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE;

        if (is_plain && matches(or_else(text, "~"), "~ null"))
                return NULL;
        return must(json_object_new_string(text));
}

static int read_node(Reader *reader, unsigned depth, Json **ret) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        _cleanup_json_ Json *node = NULL;
        const yaml_event_t *event = &reader->event;
        const char *anchor = NULL;
        int r = 0;

        if (depth > JSON_DEPTH_MAX)
                return refuse(reader, "nested too deeply");

        switch (event->type) {
        case YAML_ALIAS_EVENT:
                /* Shared and not copied, so that aliases of aliases cannot blow up. */
                if (!json_object_object_get_ex(reader->anchors, (const char *) event->data.alias.anchor, &node))
                        return refuse(reader, "an alias names no anchor");
                json_object_get(node);
                break;
        case YAML_SCALAR_EVENT:
                anchor = (const char *) event->data.scalar.anchor;
                node = scalar_to_json(event);
                break;
        case YAML_SEQUENCE_START_EVENT:
                anchor = arena_strdup(arena, (const char *) event->data.sequence_start.anchor);
                node = must(json_object_new_array());
                r = read_members(reader, depth, node);
                break;
        case YAML_MAPPING_START_EVENT:
                anchor = arena_strdup(arena, (const char *) event->data.mapping_start.anchor);
                node = must(json_object_new_object());
                r = read_members(reader, depth, node);
                break;
        default:
                return refuse(reader, "the document is empty");
        }
        if (r < 0)
                return r;

        if (anchor)
                json_set(reader->anchors, anchor, json_object_get(node));
        *ret = TAKE_PTR(node);
        return 0;
}

static int advance_to_first_node(Reader *reader) {
        for (;;) {
                int r = advance(reader);
                if (r < 0)
                        return r;
                if (reader->event.type != YAML_STREAM_START_EVENT && reader->event.type != YAML_DOCUMENT_START_EVENT)
                        return 0;
        }
}

int yaml_parse(Bytes text, Json **ret, Error *error) {
        _cleanup_(reader_done) Reader reader = { .anchors = must(json_object_new_object()), .error = error };
        _cleanup_json_ Json *json = NULL;

        if (!yaml_parser_initialize(&reader.parser))
                abort();
        yaml_parser_set_input_string(&reader.parser, (const unsigned char *) text.data, text.size);

        int r = advance_to_first_node(&reader);
        if (r < 0)
                return r;

        r = read_node(&reader, 0, &json);
        if (r < 0)
                return r;
        if (!json_object_is_type(json, json_type_object))
                return refuse(&reader, "expected keys and values");

        *ret = TAKE_PTR(json);
        return 0;
}
