#include "host/driver/boot.h"

#define MENU_DEPTH_MAX 8

typedef struct Entry Entry;
typedef LIST(Entry *) Entries;

struct Entry {
        const char *title, *id;
        const char *release; /* NULL for a submenu, or for another system */
        Entries children;
};

static const char *unquote(Arena *arena, const char *text) {
        text += strspn(text, WHITESPACE);
        if (text[0] == '"' || text[0] == '\'')
                return arena_strndup(arena, text + 1, strcspn(text + 1, (char[]){ text[0], '\0' }));
        return text_word(arena, text, 0);
}

static const char *release_of_image(const char *path) {
        const char *release = startswith(path_basename(path), "vmlinuz-");

        if (!release)
                release =
                        or_else(startswith(path_basename(path), "Image-"), startswith(path_basename(path), "vmlinux-"));
        return matches(release, "[1-9]*") ? release : NULL;
}

static Strings grub_lines(const Probe *p, const char *name, const char *globs) {
        Strings paths = root_glob(p->root, arena_printf(p->arena, "/boot/grub grub2/%s", name));

        return paths.n > 0 ? probe_grep(p, paths.items[paths.n - 1], globs, NEED_OPTIONAL) : (Strings){};
}

/* "saved", a number, a title or an id; parts of a path through submenus are joined by ">". */
static const char *default_entry(const Probe *p, bool has_bls) {
        Strings files = root_glob(p->root, "/etc/default/grub"),
                drop_ins = root_glob(p->root, "/etc/default/grub.d/*.cfg");
        const char *chosen = has_bls && files.n == 0 ? "saved" : "0", *saved = NULL, *once = NULL;

        strings_extend(p->arena, &files, drop_ins);
        FOREACH(path, files) {
                Strings lines = probe_grep(p, *path, "GRUB_DEFAULT=*", NEED_OPTIONAL);

                FOREACH(line, lines)
                        chosen = unquote(p->arena, strchr(*line, '=') + 1);
        }

        Strings variables = grub_lines(p, "grubenv", "saved_entry=* next_entry=*");
        FOREACH(line, variables) {
                saved = or_else(startswith(*line, "saved_entry="), saved);
                once = or_else(startswith(*line, "next_entry="), once);
        }
        return or_else(once, or_else(streq(chosen, "saved") ? saved : chosen, "0"));
}

static Entry *entry_from_line(Arena *arena, const char *line) {
        const char *option = strstr(line, "$menuentry_id_option "), *id = option ? option : strstr(line, "--id ");
        Entry *entry = NEW(arena, Entry);

        entry->title = unquote(arena, line + strcspn(line, WHITESPACE));
        entry->id = id ? unquote(arena, strchr(id, ' ')) : NULL;
        return entry;
}

static Entries grub_menu(const Probe *p) {
        Strings lines = grub_lines(p, "grub.cfg", "*{ } linux* $linux*"), kept = {};
        Entry top = {}, *open[MENU_DEPTH_MAX] = { &top };
        size_t depth = 0;

        FOREACH(line, lines) {
                const char *keep = *line;

                if (strcmp(*line, "}") == 0)
                        depth -= depth > 0;
                else if (!endswith(*line, "{")) {
                        /* Without the kernel's arguments, which can hold secrets. */
                        keep = arena_printf(p->arena, "linux %s", text_word(p->arena, *line, 1));
                        open[depth]->release = release_of_image(text_word(p->arena, *line, 1));
                } else if (depth + 1 < MENU_DEPTH_MAX) {
                        Entry *entry = entry_from_line(p->arena, *line);

                        if (matches(text_word(p->arena, *line, 0), "menuentry submenu"))
                                APPEND(p->arena, open[depth]->children, entry);
                        open[++depth] = entry;
                }
                APPEND(p->arena, kept, keep);
        }

        Strings paths = root_glob(p->root, "/boot/grub grub2/grub.cfg");
        if (paths.n > 0)
                root_keep_text(p->root, paths.items[paths.n - 1], strings_join(p->arena, kept, "\n"));
        return top.children;
}

static int compare_newest_first(const void *a, const void *b) {
        return strverscmp((*(Entry *const *) b)->release, (*(Entry *const *) a)->release);
}

static Entries newest_first(Entries entries) {
        if (entries.n > 1)
                qsort(entries.items, entries.n, sizeof(Entry *), compare_newest_first);
        return entries;
}

static Entries bls_menu(const Probe *p) {
        Strings names = probe_list(p, "/boot/loader/entries", "*.conf", NEED_OPTIONAL);
        Entries entries = {};

        FOREACH(name, names) {
                Strings lines = probe_grep(p, arena_printf(p->arena, "/boot/loader/entries/%s", *name),
                                           "title?* version?* linux?*", NEED_OPTIONAL);
                Entry *entry = NEW(p->arena, Entry);

                entry->id = arena_strndup(p->arena, *name, strlen(*name) - strlen(".conf"));
                FOREACH(line, lines) {
                        const char *value = text_trim(p->arena, *line + strcspn(*line, WHITESPACE));

                        if (startswith(*line, "title"))
                                entry->title = value;
                        else if (startswith(*line, "linux"))
                                entry->release = or_else(release_of_image(value), entry->release);
                        else if (!entry->release && matches(value, "[1-9]*") && !strchr(value, '/'))
                                entry->release = value;
                }
                if (entry->release)
                        APPEND(p->arena, entries, entry);
        }
        return newest_first(entries);
}

static Entries installed_kernels(const Probe *p) {
        Strings names = probe_list(p, "/boot", "vmlinuz-[1-9]*", NEED_OPTIONAL);
        Entries entries = {};

        FOREACH(name, names) {
                Entry *entry = NEW(p->arena, Entry);

                entry->release = release_of_image(*name);
                if (!matches(*name, "*.old *.bak *.dpkg-* *.signed"))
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
        const Entry *entry = NULL;

        FOREACH(part, parts) {
                entry = entry_find(menu, *part);
                if (!entry)
                        return NULL;
                menu = entry->children;
        }
        return entry ? entry->release : NULL;
}

const char *boot_next_release(const Probe *p) {
        Entries kernels = installed_kernels(p), menu = bls_menu(p);
        const char *chosen = default_entry(p, menu.n > 0);

        if (menu.n == 0)
                menu = grub_menu(p);

        const char *release = menu_choose(p->arena, menu, chosen);
        if (release)
                return release;

        /* The menu is often for root's eyes only, but titles and ids name their kernel. */
        const char *last = strrchr(chosen, '>');
        FOREACH(kernel, kernels)
                if (strstr(or_else(last, chosen), (*kernel)->release) &&
                    (!release || strlen((*kernel)->release) > strlen(release)))
                        release = (*kernel)->release;
        if (release || (menu.n == 0 && !streq(chosen, "0")))
                return release;

        /* As GRUB does with an entry that is gone. */
        return menu_choose(p->arena, menu.n > 0 ? menu : kernels, "0");
}
