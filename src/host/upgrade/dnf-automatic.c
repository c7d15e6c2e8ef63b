#include "host/upgrade/dnf-automatic.h"

#define BEGIN \
        "\n# Begin of gpu-lockstep's block for Upgrades=gate, which is removed with it. Make your changes above.\n"
#define EXCLUDE "[base]\nexcludepkgs = "
#define END "# End of gpu-lockstep's block.\n"

/* In dnf 5, a later file adds to these lists, unless its value is empty or begins with a comma. */
#define GROWING_LISTS "exclude excludepkgs includepkgs exclude_from_weak installonlypkgs protected_packages tsflags"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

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

static const char *unquote(Arena *arena, const char *value) {
        if (!matches(value, "\"*\" '*'"))
                return value;
        return arena_strndup(arena, value + 1, strlen(value) - 2);
}

Labels dnf_automatic_section(Arena *arena, const char *text, const char *section) {
        text = or_else(startswith(text, BYTE_ORDER_MARK), text);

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

        FOREACH(key, keys)
                key->value = unquote(arena, key->value);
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

static const char *read_text(const Root *root, const char *path) {
        Bytes text = {};

        root_read(root, path, MEBIBYTE, &text);
        return or_else(text.data, "");
}

const char *dnf_automatic_read(const Root *root) {
        return read_text(root, DNF_AUTOMATIC_FILE);
}

Strings dnf_automatic_files(const Root *root) {
        static const char *const paths[] = {
                "/usr/share/dnf5/dnf5-plugins/automatic.conf",
                "/etc/dnf/dnf5-plugins/automatic.conf",
                DNF_AUTOMATIC_FILE,
        };
        Strings found = {};

        FOREACH_ELEMENT(path, paths)
                if (root_exists(root, *path))
                        APPEND(root->arena, found, *path);
        return found;
}

static void set_key(Arena *arena, Labels *keys, Label key) {
        FOREACH(known, *keys)
                if (streq(known->key, key.key)) {
                        known->value = key.value;
                        return;
                }

        APPEND(arena, *keys, key);
}

/* The key as it is after a file that follows those with the earlier keys. */
static Label key_after(Arena *arena, Labels earlier, Label key) {
        const char *before = label_get(earlier, key.key);

        if (!before || !matches(key.key, GROWING_LISTS))
                return key;
        if (isempty(key.value) || key.value[0] == ',')
                return key;
        return (Label){ key.key, arena_printf(arena, "%s,%s", before, key.value) };
}

Labels dnf_automatic_settings(const Root *root, const char *section) {
        Arena *arena = root->arena;
        Strings paths = dnf_automatic_files(root);
        Labels settings = {};

        FOREACH(path, paths) {
                Labels keys = dnf_automatic_section(arena, read_text(root, *path), section);

                /* Within one file, only the last value of a key counts. */
                FOREACH(key, keys)
                        *key = key_after(arena, settings, *key);
                FOREACH(key, keys)
                        set_key(arena, &settings, *key);
        }
        return settings;
}
