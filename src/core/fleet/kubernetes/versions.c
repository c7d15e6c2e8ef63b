#include "core/fleet/kubernetes/versions.h"
#include "base/codec.h"
#include "core/diagnose/revision.h"

#define SELF NodeVersions
static const Schema versions_schema = SCHEMA(STRING(loaded), STRING(installed), STRING(pending));
#undef SELF

const char *node_versions_format(Arena *arena, const NodeVersions *versions) {
        _cleanup_json_ Json *json = codec_encode(&versions_schema, versions);

        return arena_strdup(arena, json_format(json, false));
}

static const char *version_at(Arena *arena, Json *json, const char *name) {
        const char *version = json_strdup(arena, json, name);

        return name_is_valid(version) ? version : NULL;
}

NodeVersions node_versions_parse(Arena *arena, const char *text) {
        _cleanup_json_ Json *json = NULL;
        Error error;

        int r = json_parse((Bytes){ text, strlen(text) }, &json, &error);
        if (r < 0)
                return (NodeVersions){};

        return (NodeVersions){
                .loaded = version_at(arena, json, "loaded"),
                .installed = version_at(arena, json, "installed"),
                .pending = version_at(arena, json, "pending"),
        };
}
