#include <ctype.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>

#include "base/text.h"

#define EXCERPT_MAX 400
#define FNV_OFFSET_BASIS 0xcbf29ce484222325
#define FNV_PRIME 0x100000001b3

const char *startswith(const char *text, const char *prefix) {
        size_t n = strlen(prefix);

        if (!text || strncmp(text, prefix, n) != 0)
                return NULL;
        return text + n;
}

bool endswith(const char *text, const char *suffix) {
        size_t n = strlen(suffix);

        if (!text || strlen(text) < n)
                return false;
        return streq(text + strlen(text) - n, suffix);
}

const char *path_basename(const char *path) {
        const char *slash = strrchr(path, '/');

        return slash ? slash + 1 : path;
}

bool matches(const char *text, const char *globs) {
        if (!text)
                return false;

        while (*globs) {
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
        uint64_t hash = FNV_OFFSET_BASIS;

        for (; *text; text++)
                hash = (hash ^ (unsigned char) *text) * FNV_PRIME;
        return hash;
}

char *text_replace(Arena *arena, const char *text, const char *old, const char *replacement) {
        Strings parts = {};

        assert(!isempty(old));

        for (;;) {
                const char *found = strstr(text, old);
                if (!found)
                        break;

                APPEND(arena, parts, arena_strndup(arena, text, (size_t) (found - text)));
                text = found + strlen(old);
        }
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
        char *copy = arena_strdup(arena, or_else(text, ""));
        char *state = NULL;
        Strings parts = {};

        for (char *part = strtok_r(copy, separators, &state); part; part = strtok_r(NULL, separators, &state))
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

char *text_excerpt(Arena *arena, const char *text) {
        Strings words = text_split(arena, text, WHITESPACE);
        char *line = strings_join(arena, words, " ");

        if (strlen(line) <= EXCERPT_MAX)
                return line;
        return arena_printf(arena, "%.*s...", EXCERPT_MAX, line);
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
        if (isempty(text) || text[strspn(text, DIGITS)] != '\0')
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

        char *result = arena_alloc(arena, size);
        char *out = result;
        for (size_t i = 0; i < list.n; i++) {
                if (i > 0)
                        out = stpcpy(out, separator);
                out = stpcpy(out, list.items[i]);
        }
        return result;
}

const char *strings_abridge(Arena *arena, Strings list) {
        static const size_t shown = 5;

        if (list.n <= shown)
                return strings_join(arena, list, ", ");

        const char *first = strings_join(arena, (Strings){ list.items, shown }, ", ");
        return arena_printf(arena, "%s and %zu more", first, list.n - shown);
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
