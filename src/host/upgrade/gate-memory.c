#include "host/upgrade/gate-memory.h"
#include "base/codec.h"
#include "base/log.h"
#include "base/paths.h"

#define FORMAT 1
#define FILE_MAX MEBIBYTE

#define SELF Moment
static const Schema moment_schema = SCHEMA(NUMBER(wall), NUMBER(uptime), STRING(boot_id));
#undef SELF

#define SELF Age
static const Schema age_schema = SCHEMA(STRING(version), NUMBER(age));
#undef SELF

#define SELF GateMemory
static const Schema memory_schema =
        SCHEMA(OBJECT_AS("at", ages.at, moment_schema),
               FIELD_OF("versions", ages.versions, FIELD_LIST, default, &age_schema), STRINGS(tied));
#undef SELF

static const char *memory_path(Arena *arena) {
        return arena_printf(arena, "%s/offers.json", state_directory());
}

static GateMemory start_anew(const char *path, const char *cause) {
        log_warning("Cannot read %s: %s. MinAge= counts from now for every version.", path, cause);
        return (GateMemory){};
}

GateMemory gate_memory_read(Arena *arena) {
        const char *path = memory_path(arena);
        GateMemory memory = {};
        Error error;
        Bytes text;

        int r = file_read(arena, path, FILE_MAX, &text);
        if (r == -ENOENT)
                return memory;
        if (r < 0)
                return start_anew(path, describe_errno(r));

        r = codec_parse(arena, &memory_schema, FORMAT, text, &memory, &error);
        if (r < 0)
                return start_anew(path, error.message);
        return memory;
}

int gate_memory_write(Arena *arena, const GateMemory *memory, Error *error) {
        const char *path = memory_path(arena);

        int r = file_replace(path, codec_format(arena, &memory_schema, FORMAT, memory), 0644);
        if (r < 0)
                return fail(error, r, "cannot write %s: %s", path, describe_errno(r));
        return 0;
}
