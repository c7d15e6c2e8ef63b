#include "kube/fields.h"

const char *member_text(Json *object, const char *key) {
        return json_string(json_member(object, key), "");
}

Labels labels_at(Arena *arena, Json *json, const char *path) {
        Json *object = json_at(json, path);
        Strings keys = json_keys(arena, object);
        Labels labels = {};

        FOREACH(key, keys)
                APPEND(arena, labels, { *key, or_else(arena_strdup(arena, member_text(object, *key)), "") });
        return labels;
}

Json *condition_of(Arena *arena, Json *json, const char *type) {
        JsonList conditions = json_items(arena, json, "status.conditions");

        FOREACH(condition, conditions)
                if (streq(json_string(*condition, "type"), type))
                        return *condition;
        return NULL;
}

bool object_is_ready(Arena *arena, Json *json) {
        return streq(json_string(condition_of(arena, json, "Ready"), "status"), "True");
}

uint64_t quantity_parse(const char *text) {
        char *suffix;
        uint64_t n = strtoull(text, &suffix, 10);

        n = MIN(n, UINT32_MAX);
        if (streq(suffix, "k"))
                n *= 1000;
        return n;
}
