#include <ctype.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>

#include "base/text.h"

#define EXCERPT_MAX 400

const char *startswith(const char *text, const char *prefix) {
        size_t n = strlen(prefix);

        return text && strncmp(text, prefix, n) == 0 ? text + n : NULL;
}

bool endswith(const char *text, const char *suffix) {
        return text && strlen(text) >= strlen(suffix) && streq(text + strlen(text) - strlen(suffix), suffix);
}

const char *path_basename(const char *path) {
        const char *slash = strrchr(path, '/');

        return slash ? slash + 1 : path;
}

bool matches(const char *text, const char *globs) {
        while (text && *globs) {
                char glob[NAME_MAX];
                size_t n = strcspn(globs, " ");

                snprintf(glob, sizeof glob, "%.*s", (int) n, globs);
                if (fnmatch(glob, text, FNM_NOESCAPE) == 0)
                        return true;
                globs += n + strspn(globs + n, " ");
        }
        return false;
}

char *text_lower(Arena *arena, const char *text) {
        char *copy = arena_strdup(arena, text);

        for (char *p = copy; *p; p++)
                *p = (char) tolower((unsigned char) *p);
        return copy;
}

uint64_t text_hash(const char *text) {
        uint64_t hash = 0xcbf29ce484222325;

        for (; *text; text++)
                hash = (hash ^ (unsigned char) *text) * 0x100000001b3;
        return hash;
}

char *text_replace(Arena *arena, const char *text, const char *old, const char *replacement) {
        Strings parts = {};

        for (const char *found; (found = strstr(text, old)); text = found + strlen(old))
                APPEND(arena, parts, arena_strndup(arena, text, (size_t) (found - text)));
        APPEND(arena, parts, text);
        return strings_join(arena, parts, replacement);
}

char *text_trim(Arena *arena, const char *text) {
        text += strspn(text, WHITESPACE);

        size_t n = strlen(text);
        while (n > 0 && strchr(WHITESPACE, text[n - 1]))
                n--;
        return arena_strndup(arena, text, n);
}

Strings text_split(Arena *arena, const char *text, const char *separators) {
        Strings parts = {};
        char *state = NULL;

        for (char *part = strtok_r(arena_strdup(arena, or_else(text, "")), separators, &state); part;
             part = strtok_r(NULL, separators, &state))
                APPEND(arena, parts, part);
        return parts;
}

const char *text_word(Arena *arena, const char *line, size_t n) {
        line += strspn(line, WHITESPACE);
        for (; n > 0; n--) {
                line += strcspn(line, WHITESPACE);
                line += strspn(line, WHITESPACE);
        }
        return arena_strndup(arena, line, strcspn(line, WHITESPACE));
}

/* The length of the printable character that starts here, or 0. */
static size_t printable_length(const unsigned char *p) {
        static const uint32_t least[] = { [2] = 0xa0, [3] = 0x800, [4] = 0x10000 };

        if (p[0] < 0x80)
                return p[0] >= ' ' && p[0] != 0x7f;
        if (p[0] < 0xc0 || p[0] >= 0xf8)
                return 0;

        size_t n = p[0] < 0xe0 ? 2 : p[0] < 0xf0 ? 3 : 4;
        uint32_t c = p[0] & (0x7fU >> n);
        for (size_t i = 1; i < n; i++) {
                if ((p[i] & 0xc0) != 0x80)
                        return 0;
                c = c << 6 | (p[i] & 0x3f);
        }

        /* D-Bus refuses surrogates and non-characters; the bidirectional controls reorder a terminal's line. */
        bool refused = (c >= 0xd800 && c <= 0xdfff) || (c >= 0xfdd0 && c <= 0xfdef) || (c & 0xfffe) == 0xfffe ||
                       (c >= 0x2028 && c <= 0x202e) || (c >= 0x2066 && c <= 0x2069);
        return c >= least[n] && c <= 0x10ffff && !refused ? n : 0;
}

static char *escape(Arena *arena, const char *text, bool keep_controls) {
        const unsigned char *p = (const unsigned char *) or_else(text, "");
        char *result = arena_alloc(arena, 4 * strlen((const char *) p) + 1), *out = result;

        while (*p) {
                size_t n = keep_controls && *p < ' ' ? 1 : printable_length(p);

                if (n == 0)
                        out += snprintf(out, 5, "\\x%02x", *p++);
                else {
                        out = mempcpy(out, p, n);
                        p += n;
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

char *text_excerpt(Arena *arena, const char *text) {
        char *line = strings_join(arena, text_split(arena, text, WHITESPACE), " ");

        return strlen(line) > EXCERPT_MAX ? arena_printf(arena, "%.*s...", EXCERPT_MAX, line) : line;
}

int parse_boolean(const char *text) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        const char *word = text_lower(arena, text_trim(arena, or_else(text, "")));

        if (matches(word, "1 yes y true t on"))
                return 1;
        if (matches(word, "0 no n false f off"))
                return 0;
        return -EINVAL;
}

int parse_number(const char *text, uint64_t *ret) {
        if (isempty(text) || text[strspn(text, "0123456789")] != '\0')
                return -EINVAL;

        errno = 0;
        unsigned long long value = strtoull(text, NULL, 10);
        if (errno != 0 || value > INT64_MAX)
                return -ERANGE;

        *ret = value;
        return 0;
}

bool strings_equal(Strings a, Strings b) {
        if (a.n != b.n)
                return false;

        for (size_t i = 0; i < a.n; i++)
                if (!streq(a.items[i], b.items[i]))
                        return false;
        return true;
}

bool strings_contain(Strings list, const char *text) {
        FOREACH(item, list)
                if (streq(*item, text))
                        return true;
        return false;
}

void strings_add(Arena *arena, Strings *list, const char *text) {
        if (!strings_contain(*list, text))
                APPEND(arena, *list, text);
}

char *strings_join(Arena *arena, Strings list, const char *separator) {
        size_t size = 1;

        FOREACH(item, list)
                size += strlen(*item) + strlen(separator);

        char *result = arena_alloc(arena, size), *out = result;
        FOREACH(item, list)
                out = stpcpy(item == list.items ? out : stpcpy(out, separator), *item);
        return result;
}

static int compare_strings(const void *a, const void *b) {
        return strcmp(*(const char *const *) a, *(const char *const *) b);
}

void strings_sort(Strings list) {
        if (list.n > 1)
                qsort(list.items, list.n, sizeof(*list.items), compare_strings);
}

const char *name_of(const Names *names, unsigned value) {
        return value < names->n ? names->items[value] : "?";
}

int value_of(const Names *names, const char *name) {
        for (size_t i = 0; i < names->n; i++)
                if (streq(names->items[i], name))
                        return (int) i;
        return -EINVAL;
}

Strings strings_without(Arena *arena, Strings list, const char *text) {
        Strings rest = {};

        FOREACH(item, list)
                if (!streq(*item, text))
                        APPEND(arena, rest, *item);
        return rest;
}

Strings strings_of(Arena *arena, const char *const *argv) {
        Strings list = {};

        for (; *argv; argv++)
                APPEND(arena, list, *argv);
        return list;
}

void strings_extend(Arena *arena, Strings *list, Strings more) {
        FOREACH(text, more)
                APPEND(arena, *list, *text);
}

const char *const *strings_argv(Arena *arena, Strings list) {
        Strings copy = {};

        strings_extend(arena, &copy, list);
        APPEND(arena, copy, NULL);
        return copy.items;
}

static size_t edit_distance(Arena *arena, const char *a, const char *b) {
        size_t n = strlen(b), *row = arena_alloc(arena, (n + 1) * sizeof(size_t));

        for (size_t j = 0; j <= n; j++)
                row[j] = j;
        for (; *a; a++) {
                size_t diagonal = row[0]++;

                for (size_t j = 1; j <= n; j++) {
                        size_t substitute =
                                diagonal + (tolower((unsigned char) *a) != tolower((unsigned char) b[j - 1]));

                        diagonal = row[j];
                        row[j] = MIN(substitute, MIN(row[j], row[j - 1]) + 1);
                }
        }
        return row[n];
}

const char *text_nearest(Arena *arena, const char *text, Strings choices) {
        const char *nearest = NULL;
        size_t best = 4;

        FOREACH(choice, choices) {
                size_t distance = strlen(text) > strlen(*choice) + best ? best : edit_distance(arena, text, *choice);

                if (distance < best) {
                        best = distance;
                        nearest = *choice;
                }
        }
        return nearest;
}
