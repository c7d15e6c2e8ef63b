#include "base/sentence.h"

#define COLON ": "
#define OPENING_QUOTE COLON "`"
#define CLOSING_QUOTE "`."

static bool is_closed(const char *text) {
        return endswith(text, ".") || endswith(text, "?") || endswith(text, ".)");
}

const char *sentence_close(Arena *arena, const char *text) {
        return is_closed(text) ? text : arena_printf(arena, "%s.", text);
}

const char *sentences_join(Arena *arena, Strings parts) {
        const char *text = "";

        FOREACH(part, parts) {
                if (isempty(*part))
                        continue;

                if (isempty(text))
                        text = *part;
                else
                        text = arena_printf(arena, "%s %s", sentence_close(arena, text), *part);
        }
        return text;
}

static void add_passage(Arena *arena, Passages *passages, const char *start, const char *end, bool is_command) {
        const char *text = text_trim(arena, arena_strndup(arena, start, (size_t) (end - start)));

        if (!isempty(text))
                APPEND(arena, *passages, { text, is_command });
}

Passages sentences_split(Arena *arena, const char *text) {
        Passages passages = {};

        for (;;) {
                const char *opening = strstr(text, OPENING_QUOTE);
                const char *closing = opening ? strstr(opening, CLOSING_QUOTE) : NULL;
                if (!closing || closing < opening + strlen(OPENING_QUOTE))
                        break;

                add_passage(arena, &passages, text, opening + strlen(COLON), /* is_command= */ false);
                add_passage(arena, &passages, opening + strlen(OPENING_QUOTE), closing, /* is_command= */ true);
                text = closing + strlen(CLOSING_QUOTE);
        }

        add_passage(arena, &passages, text, text + strlen(text), /* is_command= */ false);
        return passages;
}
