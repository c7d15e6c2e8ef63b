#include "store/story.h"
#include "base/paths.h"

#define STORY_FORMAT 1
#define STORY_MAX (16 * MEBIBYTE)

#define SELF Blocker
const Schema blocker_schema = SCHEMA(STRING(code), STRING(object), STRING(message), STRING(advice));
#undef SELF

#define SELF Standing
static const Schema standing_schema =
        SCHEMA(STRING(repair_command), BOOL(under_way), OBJECTS(blockers, blocker_schema));
#undef SELF

#define SELF Story
static const Schema story_schema =
        SCHEMA(ENUM(state, state_names), ENUM(verdict, verdict_names), OBJECT(standing, standing_schema));
#undef SELF

const char *story_path(Arena *arena) {
        return arena_printf(arena, "%s/story.json", runtime_directory());
}

const char *private_story_path(Arena *arena) {
        return arena_printf(arena, "%s/story-private.json", runtime_directory());
}

const char *story_format(Arena *arena, const Story *story) {
        return codec_format(arena, &story_schema, STORY_FORMAT, story);
}

static int story_read(const Root *root, const char *path, Story *ret) {
        Story story = {};
        Bytes text;

        int r = root_read(root, path, STORY_MAX, &text);
        if (r < 0)
                return r;

        r = codec_parse(root->arena, &story_schema, STORY_FORMAT, text, &story, &(Error){});
        if (r < 0)
                return r;
        if (!story.standing.repair_command)
                return -EBADMSG;

        FOREACH(blocker, story.standing.blockers) {
                r = blocker_type_from_code(blocker->code);
                if (r < 0)
                        return r;
                blocker->type = (BlockerType) r;
        }

        *ret = story;
        return 0;
}

Story story_load(const Root *root) {
        Story story = { .standing.repair_command = REPAIR_COMMAND };

        /* One that cannot be read is from another version of the service, which is about to be restarted. */
        if (story_read(root, private_story_path(root->arena), &story) < 0)
                story_read(root, story_path(root->arena), &story);
        return story;
}
