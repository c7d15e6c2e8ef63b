#pragma once

/* Messages are made of sentences. Whoever advises a command puts it after a colon and in backquotes, at the end of its
 * sentence: "To go on: `lockstepctl resume`." */

#include "base/text.h"

/* With a full stop at its end. */
const char *sentence_close(Arena *arena, const char *text);

/* One message. Parts that are NULL or empty are left out, and each but the last is closed with a full stop. */
const char *sentences_join(Arena *arena, Strings parts);
#define SENTENCES(arena, ...) \
        sentences_join(arena, \
                       (Strings){ (const char *[]){ __VA_ARGS__ }, ELEMENTSOF(((const char *[]){ __VA_ARGS__ })) })

/* For a terminal, where each command gets a line of its own. */
typedef struct Passage {
        const char *text;
        bool is_command;
} Passage;

typedef LIST(Passage) Passages;

Passages sentences_split(Arena *arena, const char *text);
