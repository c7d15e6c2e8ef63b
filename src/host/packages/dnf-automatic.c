#include "host/packages/dnf-automatic.h"

#define BEGIN \
        "\n# Begin of gpu-lockstep's block for Upgrades=gate, which is removed with it. Make your changes above.\n"
#define EXCLUDE "[base]\nexcludepkgs = "
#define END "# End of gpu-lockstep's block.\n"

const char *dnf_automatic_without_gate(Arena *arena, const char *text) {
        const char *begin = strstr(text, BEGIN);
        if (!begin)
                return text;

        const char *end = strstr(begin, END);
        if (!end)
                return text;

        const char *before = arena_strndup(arena, text, (size_t) (begin - text));
        const char *after = end + strlen(END);
        if (isempty(after))
                return before;

        /* Lines that somebody added below the block were in its section, [base], and have to stay there. */
        return arena_printf(arena, "%s\n[base]\n%s", before, after);
}

/* The line is trimmed already. */
static void add_key(Arena *arena, Labels *keys, const char *line) {
        const char *equals = strchr(line, '=');
        if (!equals)
                return;

        Label key = {
                .key = text_trim(arena, arena_strndup(arena, line, (size_t) (equals - line))),
                .value = text_trim(arena, equals + 1),
        };
        APPEND(arena, *keys, key);
}

Labels dnf_automatic_section(Arena *arena, const char *text, const char *section) {
        Strings lines = text_split(arena, dnf_automatic_without_gate(arena, text), "\r\n");
        const char *heading = arena_printf(arena, "[%s]", section);
        Labels keys = {};
        bool inside = false;

        FOREACH(raw, lines) {
                const char *line = text_trim(arena, *raw);
                if (isempty(line) || matches(line, "[#;]*"))
                        continue;

                if (line[0] == '[') {
                        inside = startswith(line, heading);
                        continue;
                }
                if (!inside)
                        continue;

                /* An indented line continues the value above it. */
                bool indented = strspn(*raw, " \t") > 0;
                if (indented && keys.n > 0) {
                        Label *last = &keys.items[keys.n - 1];

                        last->value = arena_printf(arena, "%s %s", last->value, line);
                        continue;
                }

                add_key(arena, &keys, line);
        }
        return keys;
}

const char *dnf_automatic_with_gate(Arena *arena, const char *text, Strings globs) {
        Labels base = dnf_automatic_section(arena, text, "base");
        Strings all = {};

        /* Our excludepkgs replaces any earlier one, so it has to repeat the administrator's globs. */
        FOREACH(key, base)
                if (streq(key->key, "excludepkgs"))
                        all = text_split(arena, key->value, WHITESPACE ",");
        strings_extend(arena, &all, globs);

        return arena_printf(arena, "%s" BEGIN EXCLUDE "%s\n" END, dnf_automatic_without_gate(arena, text),
                            strings_join(arena, all, " "));
}

Strings dnf_automatic_deferred(Arena *arena, const char *text) {
        const char *block = strstr(text, BEGIN EXCLUDE);
        if (!block)
                return (Strings){};

        const char *globs = block + strlen(BEGIN EXCLUDE);
        return text_split(arena, arena_strndup(arena, globs, strcspn(globs, "\n")), " ");
}

const char *dnf_automatic_read(const Root *root) {
        Bytes text = {};

        root_read(root, DNF_AUTOMATIC_FILE, MEBIBYTE, &text);
        return or_else(text.data, "");
}
