/* YAML, read into json-c's objects and written from them, for kubeconfigs and CDI specs. Every scalar is read as a
 * string. One that had no quotes is marked, so that a spec is written back with the types that it had. Depth and
 * size are limited, since aliases can expand a small file without bound. */

#include <json_visit.h>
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

        /* Only the quotes tell 0 from "0". User data marks a scalar that had none, so it is written back so. */
        Json *json = must(json_object_new_string(text));
        if (event->data.scalar.plain_implicit)
                json_object_set_userdata(json, must(strdup(text)), json_object_free_userdata);
        return json;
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

typedef struct Writer {
        yaml_emitter_t emitter;
        yaml_event_t event;
        Buffer text;
        size_t limit;
} Writer;

static void writer_done(Writer *writer) {
        yaml_emitter_delete(&writer->emitter);
        buffer_done(&writer->text);
}

/* Returns 0 to stop libyaml. */
static int collect(void *data, unsigned char *bytes, size_t size) {
        Writer *writer = data;

        buffer_append(&writer->text, bytes, size);
        return writer->text.size <= writer->limit;
}

static bool emit(Writer *writer, bool is_initialized) {
        return is_initialized && yaml_emitter_emit(&writer->emitter, &writer->event);
}

static bool write_scalar(Writer *writer, const char *text, bool is_plain) {
        yaml_scalar_style_t style = is_plain ? YAML_PLAIN_SCALAR_STYLE : YAML_DOUBLE_QUOTED_SCALAR_STYLE;

        return emit(writer,
                    yaml_scalar_event_initialize(&writer->event, NULL, NULL, (yaml_char_t *) text, -1, 1, 1, style));
}

static bool write_node(Writer *writer, Json *node, unsigned depth);

static bool write_sequence(Writer *writer, Json *array, unsigned depth) {
        if (!emit(writer, yaml_sequence_start_event_initialize(&writer->event, NULL, NULL, 1, YAML_ANY_SEQUENCE_STYLE)))
                return false;

        for (size_t i = 0; i < json_object_array_length(array); i++)
                if (!write_node(writer, json_object_array_get_idx(array, i), depth + 1))
                        return false;
        return emit(writer, yaml_sequence_end_event_initialize(&writer->event));
}

static bool write_mapping(Writer *writer, Json *object, unsigned depth) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        Strings keys = json_keys(arena, object);

        if (!emit(writer, yaml_mapping_start_event_initialize(&writer->event, NULL, NULL, 1, YAML_ANY_MAPPING_STYLE)))
                return false;

        FOREACH(key, keys) {
                if (!write_scalar(writer, *key, !matches(*key, "[0-9]*")))
                        return false;
                if (!write_node(writer, json_member(object, *key), depth + 1))
                        return false;
        }
        return emit(writer, yaml_mapping_end_event_initialize(&writer->event));
}

static bool write_node(Writer *writer, Json *node, unsigned depth) {
        const char *text = json_string(node, "");

        /* Through aliases, a tree can be deeper than its text. */
        if (depth > JSON_DEPTH_MAX)
                return false;

        if (json_object_is_type(node, json_type_object))
                return write_mapping(writer, node, depth);
        if (json_object_is_type(node, json_type_array))
                return write_sequence(writer, node, depth);
        if (!text)
                return write_scalar(writer, json_format(node, false), true);

        /* A path cannot be taken for another type. */
        return write_scalar(writer, text, json_object_get_userdata(node) || text[0] == '/');
}

const char *yaml_format(Arena *arena, Json *json, size_t limit) {
        _cleanup_(writer_done) Writer writer = { .limit = limit };

        if (!yaml_emitter_initialize(&writer.emitter))
                abort();
        yaml_emitter_set_output(&writer.emitter, collect, &writer);
        yaml_emitter_set_unicode(&writer.emitter, 1);
        yaml_emitter_set_width(&writer.emitter, -1);

        if (!emit(&writer, yaml_stream_start_event_initialize(&writer.event, YAML_UTF8_ENCODING)))
                return NULL;
        if (!emit(&writer, yaml_document_start_event_initialize(&writer.event, NULL, NULL, NULL, 0)))
                return NULL;
        if (!write_node(&writer, json, 0))
                return NULL;

        /* The end of a document flushes the emitter. */
        if (!emit(&writer, yaml_document_end_event_initialize(&writer.event, 1)))
                return NULL;
        return arena_strndup(arena, writer.text.data, writer.text.size);
}

/* Whether JSON would have it without quotes too. */
static bool is_literal(const char *text) {
        const char *digits = or_else(startswith(text, "-"), text);

        if (matches(text, "true false 0"))
                return true;
        return matches(digits, "[1-9]*") && strspn(digits, DIGITS) == strlen(digits);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): json-c gives the signature. */
static int unquote_literal(Json *node, int flags, Json *parent, const char *key, size_t *index, void *data) {
        const char *text = json_string(node, "");

        if (text && json_object_get_userdata(node) && is_literal(text))
                json_object_set_serializer(node, json_object_userdata_to_json_string, must(strdup(text)),
                                           json_object_free_userdata);
        return JSON_C_VISIT_RETURN_CONTINUE;
}

const char *yaml_format_as_json(Arena *arena, Json *json, size_t limit) {
        /* json-c has no limit, and aliases can double the size at each level. */
        if (!yaml_format(arena, json, limit))
                return NULL;

        json_c_visit(json, 0, unquote_literal, NULL);
        return arena_printf(arena, "%s\n", json_format(json, true));
}
