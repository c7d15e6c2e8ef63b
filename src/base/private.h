#pragma once

/* A message may quote what only root should read: a hook's output, the paths of a user's files, a job of Slurm. It
 * becomes part of other messages and is stored, so it carries a mark of where its public part ends. Whatever shows a
 * message calls one of the last two functions. */

#include "base/text.h"

/* These details, and all that is later put after them, are private. Others read the summary instead. */
const char *text_private(Arena *arena, const char *summary, const char *details);

/* Both pass NULL through. */
const char *text_for_root(Arena *arena, const char *text);
const char *text_for_anybody(Arena *arena, const char *text);
