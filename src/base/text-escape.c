/* Makes others' text safe for terminals, D-Bus and JSON. */

#include <stdio.h>

#include "base/text.h"

#define ASCII_DELETE 0x7f
#define ASCII_MAX 0x7f
#define UNICODE_MAX 0x10ffff
#define ESCAPE_LENGTH (sizeof("\\xNN") - 1)

/* The length of the multi-byte UTF-8 sequence that starts with this byte, or 0 if none does. */
static size_t sequence_length(unsigned char first) {
        if ((first & 0xe0) == 0xc0) /* 110xxxxx */
                return 2;
        if ((first & 0xf0) == 0xe0) /* 1110xxxx */
                return 3;
        if ((first & 0xf8) == 0xf0) /* 11110xxx */
                return 4;
        return 0;
}

/* Returns the length of the sequence, or 0 if it is not valid. */
static size_t sequence_decode(const unsigned char *p, uint32_t *ret) {
        static const uint32_t least[] = { [2] = 0x80, [3] = 0x800, [4] = 0x10000 };

        size_t n = sequence_length(p[0]);
        if (n == 0)
                return 0;

        uint32_t c = p[0] & (0x7fU >> n);
        for (size_t i = 1; i < n; i++) {
                bool is_continuation = (p[i] & 0xc0) == 0x80; /* 10xxxxxx */
                if (!is_continuation)
                        return 0;
                c = c << 6 | (p[i] & 0x3f);
        }

        bool is_overlong = c < least[n];
        if (is_overlong || c > UNICODE_MAX)
                return 0;

        *ret = c;
        return n;
}

/* D-Bus refuses surrogates and non-characters. The bidirectional controls reorder a terminal's line. */
static bool is_refused(uint32_t c) {
        static const struct {
                uint32_t first, last;
        } ranges[] = {
                { 0x0080, 0x009f }, /* C1 controls */
                { 0x2028, 0x202e }, /* line and paragraph separators, bidirectional embeddings and overrides */
                { 0x2066, 0x2069 }, /* bidirectional isolates */
                { 0xd800, 0xdfff }, /* surrogates */
                { 0xfdd0, 0xfdef }, /* non-characters */
        };

        FOREACH_ELEMENT(range, ranges)
                if (c >= range->first && c <= range->last)
                        return true;

        /* The last two code points of each plane are non-characters too. */
        return (c & 0xfffe) == 0xfffe;
}

/* The length of the character that starts here, or 0 if its first byte has to be escaped. */
static size_t safe_length(const unsigned char *p, bool keep_controls) {
        uint32_t c = 0;

        if (p[0] < ' ')
                return keep_controls ? 1 : 0;
        if (p[0] == ASCII_DELETE)
                return 0;
        if (p[0] <= ASCII_MAX)
                return 1;

        size_t n = sequence_decode(p, &c);
        if (n == 0 || is_refused(c))
                return 0;
        return n;
}

static char *escape(Arena *arena, const char *text, bool keep_controls) {
        text = or_else(text, "");

        const unsigned char *p = (const unsigned char *) text;
        char *result = arena_alloc(arena, ESCAPE_LENGTH * strlen(text) + 1);
        char *out = result;

        while (*p) {
                size_t n = safe_length(p, keep_controls);

                if (n > 0) {
                        out = mempcpy(out, p, n);
                        p += n;
                } else {
                        out += snprintf(out, ESCAPE_LENGTH + 1, "\\x%02x", *p);
                        p++;
                }
        }
        return result;
}

char *text_printable(Arena *arena, const char *text) {
        return escape(arena, text, false);
}

char *text_valid(Arena *arena, const char *text) {
        return escape(arena, text, true);
}
