#include "base/private.h"

/* The mark is the summary between these control characters, which JSON can store. */
#define MARK_START '\x02'
#define MARK_END '\x03'

const char *text_private(Arena *arena, const char *summary, const char *details) {
        return arena_printf(arena, "%c%s%c%s", MARK_START, summary, MARK_END, details);
}

const char *text_for_root(Arena *arena, const char *text) {
        if (!text || !strchr(text, MARK_START))
                return text;

        char *result = arena_alloc(arena, strlen(text) + 1);
        char *out = result;
        char *mark = NULL;

        for (const char *c = text; *c; c++) {
                if (*c == MARK_END && mark) {
                        out = TAKE_PTR(mark);
                        continue;
                }

                if (*c == MARK_START)
                        mark = out;
                *out++ = *c;
        }

        *out = '\0';
        return result;
}

const char *text_for_anybody(Arena *arena, const char *text) {
        const char *mark = text ? strchr(text, MARK_START) : NULL;
        if (!mark)
                return text;

        const char *summary = mark + 1;
        const char *end = strchr(summary, MARK_END);
        int length = end ? (int) (end - summary) : 0;

        return arena_printf(arena, "%.*s%.*s", (int) (mark - text), text, length, summary);
}
