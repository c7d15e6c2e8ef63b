#include "host/driver/boot.h"
#include "host/driver/kernel.h"

const char *after_first_word(const char *line) {
        return line + strcspn(line, WHITESPACE);
}

const char *release_of_image(const char *path) {
        static const char *const prefixes[] = { "vmlinuz-", "Image-", "vmlinux-" };

        FOREACH_ELEMENT(prefix, prefixes) {
                const char *release = startswith(path_basename(path), *prefix);

                if (matches(release, "[1-9]*"))
                        return release;
        }
        return NULL;
}

const char *initramfs_among(Arena *arena, const char *files) {
        Strings words = text_split(arena, files, WHITESPACE "\"'");

        /* Microcode goes before it. A variable such as $tuned_initrd names small additions. */
        FOREACH(word, words)
                if (!matches(*word, "*ucode* *microcode* $*"))
                        return *word;
        return NULL;
}

static bool menu_names_initramfs(Entries menu, const char *release) {
        FOREACH(entry, menu) {
                if (streq((*entry)->release, release) && (*entry)->initrd)
                        return true;
                if (menu_names_initramfs((*entry)->children, release))
                        return true;
        }
        return false;
}

/* A file can be missed only where its kernel is found: the entry may be for a disk that is not mounted. */
static const char *find_missing_initramfs(const Probe *p, const Entry *entry, const char *folder) {
        for (const char *tail = strchr(entry->kernel, '/'); tail; tail = strchr(tail + 1, '/')) {
                const char *head = arena_strndup(p->arena, entry->kernel, (size_t) (tail - entry->kernel));
                const char *initrd = startswith(entry->initrd, head);

                if (!matches(initrd, "/*") || !root_exists(p->root, arena_printf(p->arena, "%s%s", folder, tail)))
                        continue;

                const char *path = arena_printf(p->arena, "%s%s", folder, initrd);
                return errno_is_absent(root_stat(p->root, path, &(struct stat){})) ? path : NULL;
        }
        return NULL;
}

const char *entry_initramfs_fault(const Probe *p, const Entry *entry, Entries menu, const char *folder) {
        /* A unified image has its initramfs inside. */
        if (!entry->kernel || endswith(entry->kernel, ".efi"))
                return NULL;

        /* Some hosts boot without one. But update-grub also leaves the line out if the file is not there. */
        if (!entry->initrd) {
                const char *running = kernel_release(p);

                if (running && !streq(entry->release, running) && menu_names_initramfs(menu, running))
                        return "its boot entry names none, although that of the running kernel does";
                return NULL;
        }

        const char *path = strchr(entry->initrd, '$') ? NULL : find_missing_initramfs(p, entry, folder);
        return path ? arena_printf(p->arena, "its boot entry names %s, which is missing", path) : NULL;
}

static int compare_newest_first(const void *a, const void *b) {
        const Entry *first = *(Entry *const *) a;
        const Entry *second = *(Entry *const *) b;

        assert(first->release);
        assert(second->release);

        return strverscmp(second->release, first->release);
}

Entries newest_first(Entries entries) {
        if (entries.n > 1)
                qsort(entries.items, entries.n, sizeof(Entry *), compare_newest_first);
        return entries;
}

Entry *bls_entry(const Probe *p, const char *path) {
        Strings lines = probe_grep(p, path, "title?* version?* linux?* initrd?*", NEED_OPTIONAL);
        const char *name = path_basename(path);
        Entry *entry = NEW(p->arena, Entry);

        assert(endswith(name, ".conf"));
        entry->id = arena_strndup(p->arena, name, strlen(name) - strlen(".conf"));

        FOREACH(line, lines) {
                const char *value = text_trim(p->arena, after_first_word(*line));
                /* SUSE puts the number of a snapshot before the release: "1@6.5.9-1-default". */
                const char *version = or_else(startswith(strchr(value, '@'), "@"), value);
                bool is_release = matches(version, "[1-9]*") && !strchr(version, '/');

                if (startswith(*line, "linux"))
                        entry->kernel = value;

                if (startswith(*line, "title"))
                        entry->title = value;
                else if (startswith(*line, "initrd"))
                        entry->initrd = or_else(initramfs_among(p->arena, value), entry->initrd);
                else if (startswith(*line, "linux"))
                        /* The image's name is a better source for the release than the "version" line. */
                        entry->release = or_else(release_of_image(value), entry->release);
                else if (!entry->release && is_release)
                        entry->release = version;
        }
        return entry;
}

Entries installed_kernels(const Probe *p) {
        Strings names = probe_list(p, "/boot", "vmlinuz-[1-9]*", NEED_OPTIONAL);
        Entries entries = {};

        FOREACH(name, names) {
                if (matches(*name, "*.old *.bak *.dpkg-* *.signed"))
                        continue;

                Entry *entry = NEW(p->arena, Entry);
                entry->release = release_of_image(*name);
                APPEND(p->arena, entries, entry);
        }
        return newest_first(entries);
}

const char *release_named_by(const char *chosen, Entries kernels) {
        const char *last_part = or_else(strrchr(chosen, '>'), chosen);
        const char *longest = NULL;

        FOREACH(kernel, kernels) {
                const char *release = (*kernel)->release;

                if (!strstr(last_part, release))
                        continue;
                if (!longest || strlen(release) > strlen(longest))
                        longest = release;
        }
        return longest;
}

NextBoot boot_next(const Probe *p) {
        if (systemd_boot_is_in_use(p, grub_is_installed(p)))
                return systemd_boot_next(p);
        return grub_next(p);
}
