#include "host/packages/dnf-automatic.h"

#define BEGIN \
        "\n# Begin of gpu-lockstep's block for Upgrades=gate, which is removed with it. Make your changes above.\n"
#define END "# End of gpu-lockstep's block.\n"

const char *dnf_automatic_without_gate(Arena *arena, const char *text) {
        const char *begin = strstr(text, BEGIN), *end = begin ? strstr(begin, END) : NULL;

        if (!end)
                return text;

        /* What somebody has put below the block was in its section. */
        const char *rest = end + strlen(END);
        return arena_printf(arena, "%.*s%s%s", (int) (begin - text), text, isempty(rest) ? "" : "\n[base]\n", rest);
}

Labels dnf_automatic_section(Arena *arena, const char *text, const char *section) {
        Strings lines = text_split(arena, dnf_automatic_without_gate(arena, text), "\r\n");
        Labels keys = {};
        bool inside = false;

        FOREACH(raw, lines) {
                const char *line = text_trim(arena, *raw), *equals = strchr(line, '=');

                if (matches(line, "[#;]*") || isempty(line))
                        continue;

                if (line[0] == '[')
                        inside = startswith(line, arena_printf(arena, "[%s]", section));
                else if (inside && keys.n > 0 && strchr(" \t", **raw))
                        keys.items[keys.n - 1].value = arena_printf(arena, "%s %s", keys.items[keys.n - 1].value, line);
                else if (inside && equals)
                        APPEND(arena, keys,
                               { text_trim(arena, arena_strndup(arena, line, (size_t) (equals - line))),
                                 text_trim(arena, equals + 1) });
        }
        return keys;
}

const char *dnf_automatic_with_gate(Arena *arena, const char *text, Strings globs) {
        Labels base = dnf_automatic_section(arena, text, "base");
        Strings all = {};

        /* The later key replaces the earlier, so the administrator's own are repeated. */
        FOREACH(key, base)
                if (streq(key->key, "excludepkgs"))
                        all = text_split(arena, key->value, WHITESPACE ",");
        strings_extend(arena, &all, globs);

        return arena_printf(arena, "%s" BEGIN "[base]\nexcludepkgs = %s\n" END, dnf_automatic_without_gate(arena, text),
                            strings_join(arena, all, " "));
}

const char *dnf_automatic_read(const Root *root) {
        Bytes text = {};

        root_read(root, DNF_AUTOMATIC_FILE, MEBIBYTE, &text);
        return or_else(text.data, "");
}
