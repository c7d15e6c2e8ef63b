#include "host/driver/boot.h"
#include "host/driver/boot-entry.h"
#include "host/driver/systemd-boot.h"

#define MENU_DEPTH_MAX 8

/* The first word, or the text between quotes if it starts with one. */
static const char *unquote(Arena *arena, const char *text) {
        text += strspn(text, WHITESPACE);
        if (text[0] != '"' && text[0] != '\'')
                return text_word(arena, text, 0);

        const char *start = text + 1;
        const char *end = strchrnul(start, text[0]);
        return arena_strndup(arena, start, (size_t) (end - start));
}

/* The file of that name in /boot/grub2, or else in /boot/grub, or NULL. */
static const char *grub_file(const Probe *p, const char *name) {
        Strings paths = root_glob(p->root, arena_printf(p->arena, "/boot/grub grub2/%s", name));
        if (paths.n == 0)
                return NULL;

        return paths.items[paths.n - 1];
}

/* The value of GRUB_DEFAULT=. */
static const char *configured_entry(const Probe *p, bool has_bls) {
        Strings files = root_glob(p->root, "/etc/default/grub");
        Strings drop_ins = root_glob(p->root, "/etc/default/grub.d/*.cfg");
        const char *chosen = "0";

        if (has_bls && files.n == 0)
                chosen = "saved";

        strings_extend(p->arena, &files, drop_ins);
        FOREACH(path, files) {
                Strings lines = probe_grep(p, *path, "GRUB_DEFAULT=*", NEED_OPTIONAL);

                FOREACH(line, lines)
                        chosen = unquote(p->arena, startswith(*line, "GRUB_DEFAULT="));
        }
        return chosen;
}

/* A number, a title or an id. The parts of a path through submenus are joined by ">". */
static const char *default_entry(const Probe *p, bool has_bls) {
        const char *configured = configured_entry(p, has_bls);
        const char *saved = NULL;
        const char *once = NULL;
        Strings variables = {};

        const char *environment = grub_file(p, "grubenv");
        if (environment)
                variables = probe_grep(p, environment, "saved_entry=* next_entry=*", NEED_OPTIONAL);

        FOREACH(line, variables) {
                saved = or_else(startswith(*line, "saved_entry="), saved);
                once = or_else(startswith(*line, "next_entry="), once);
        }

        if (once)
                return once;
        if (streq(configured, "saved"))
                return or_else(saved, "0");
        return or_else(configured, "0");
}

static Entry *entry_from_line(Arena *arena, const char *line) {
        Entry *entry = NEW(arena, Entry);

        entry->title = unquote(arena, after_first_word(line));

        const char *option = strstr(line, "$menuentry_id_option ");
        if (!option)
                option = strstr(line, "--id ");
        if (option)
                entry->id = unquote(arena, after_first_word(option));
        return entry;
}

/* The blocks of grub.cfg that are open at a line. The first is the file itself. */
typedef struct Blocks {
        Entry *open[MENU_DEPTH_MAX];
        size_t depth;
        size_t beyond; /* how many more are open, which no menu would nest so deep */
} Blocks;

static void block_open(Arena *arena, Blocks *blocks, const char *line) {
        if (blocks->depth + 1 >= MENU_DEPTH_MAX) {
                blocks->beyond++;
                return;
        }

        /* Other blocks, such as functions, are tracked only to match their closing braces. */
        Entry *entry = entry_from_line(arena, line);
        if (matches(text_word(arena, line, 0), "menuentry submenu"))
                APPEND(arena, blocks->open[blocks->depth]->children, entry);

        blocks->depth++;
        blocks->open[blocks->depth] = entry;
}

static void block_close(Blocks *blocks) {
        if (blocks->beyond > 0)
                blocks->beyond--;
        else if (blocks->depth > 0)
                blocks->depth--;
}

static Entries grub_menu(const Probe *p) {
        Entry top = {};
        Blocks blocks = { .open = { &top } };
        Strings kept = {};

        const char *path = grub_file(p, "grub.cfg");
        if (!path)
                return (Entries){};

        Strings lines = probe_grep(p, path, "*{ } linux* $linux*", NEED_OPTIONAL);
        FOREACH(line, lines) {
                const char *keep = *line;

                if (strcmp(*line, "}") == 0)
                        block_close(&blocks);
                else if (endswith(*line, "{"))
                        block_open(p->arena, &blocks, *line);
                else {
                        const char *image = text_word(p->arena, *line, 1);

                        blocks.open[blocks.depth]->release = release_of_image(image);
                        /* A report does not get the kernel's arguments, which can hold secrets. */
                        keep = arena_printf(p->arena, "linux %s", image);
                }
                APPEND(p->arena, kept, keep);
        }

        root_keep_text(p->root, path, strings_join(p->arena, kept, "\n"));
        return top.children;
}

static Entries bls_menu(const Probe *p) {
        Strings names = probe_list(p, "/boot/loader/entries", "*.conf", NEED_OPTIONAL);
        Entries entries = {};

        FOREACH(name, names) {
                Entry *entry = bls_entry(p, arena_printf(p->arena, "/boot/loader/entries/%s", *name));

                if (entry->release)
                        APPEND(p->arena, entries, entry);
        }
        return newest_first(entries);
}

static const Entry *entry_find(Entries entries, const char *name) {
        uint64_t index;

        if (parse_number(name, &index) >= 0)
                return index < entries.n ? entries.items[index] : NULL;

        FOREACH(entry, entries)
                if (streq((*entry)->id, name) || streq((*entry)->title, name))
                        return *entry;
        return NULL;
}

static const char *menu_choose(Arena *arena, Entries menu, const char *chosen) {
        Strings parts = text_split(arena, chosen, ">");
        const char *release = NULL;

        FOREACH(part, parts) {
                const Entry *entry = entry_find(menu, *part);
                if (!entry)
                        return NULL;

                release = entry->release;
                menu = entry->children;
        }
        return release;
}

static const char *grub_next_release(const Probe *p) {
        Entries kernels = installed_kernels(p);
        Entries menu = bls_menu(p);
        const char *chosen = default_entry(p, menu.n > 0);

        if (menu.n == 0)
                menu = grub_menu(p);

        const char *release = menu_choose(p->arena, menu, chosen);
        if (release)
                return release;

        /* Often only root can read the menu, but titles and ids name their kernel. */
        release = release_named_by(chosen, kernels);
        if (release)
                return release;

        /* GRUB starts the first entry if the chosen one is gone. */
        if (menu.n > 0)
                return menu_choose(p->arena, menu, "0");

        /* With no menu to read, the first entry is taken to be the newest kernel. */
        if (streq(chosen, "0"))
                return menu_choose(p->arena, kernels, "0");
        return NULL;
}

NextBoot boot_next(const Probe *p) {
        bool has_grub = grub_file(p, "grub.cfg") || grub_file(p, "grubenv");

        if (systemd_boot_is_in_use(p, has_grub))
                return systemd_boot_next(p);
        return (NextBoot){ .release = grub_next_release(p) };
}
