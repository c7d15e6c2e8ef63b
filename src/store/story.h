#pragma once

/* story.json, in the runtime folder: the service's side of things, for the commands that have to work without it.
 * Anybody may read it, and it is there only while the service runs. story-private.json is the same with the blockers'
 * details, for root. */

#include "base/codec.h"
#include "base/root.h"
#include "core/repair/standing.h"

typedef struct Story {
        State state;
        Verdict verdict; /* the last that was not unknown */
        Standing standing;
} Story;

extern const Schema blocker_schema;

const char *story_path(Arena *arena);
const char *private_story_path(Arena *arena);
const char *story_format(Arena *arena, const Story *story);
/* With no service, it is that of an idle host. */
Story story_load(const Root *root);
