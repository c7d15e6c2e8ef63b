#include "base/paths.h"
#include "host/upgrade/dnf-automatic.h"
#include "host/upgrade/helper.h"

/* These are gated even if they are not installed: one of them may replace an installed package under another name. */
#define FAMILIES \
        ARGV("nvidia-driver*", "nvidia-kmod*", "kmod-nvidia*", "akmod-nvidia*", "xorg-x11-drv-nvidia*", "cuda-drivers*")

static int list(Arena *arena, Packages *ret, Error *error) {
        if (program_find(arena, "dnf") || program_find(arena, "dnf5"))
                return rpm_list(arena, ret, error);

        *ret = (Packages){};
        return 0;
}

Strings dnf_deferred(Arena *arena, const Deferral *deferral) {
        Strings globs = strings_of(arena, FAMILIES);

        FOREACH(package, deferral->gated)
                strings_add(arena, &globs, package_pattern(arena, package->name, false));

        strings_extend(arena, &globs, deferral->tied);
        return globs;
}

/* Keeps the file's mode. */
static int settings_write(const char *path, const char *text) {
        struct stat st = { .st_mode = 0644 };

        /* A file that had nothing but our block in it was created by us. */
        if (isempty(text)) {
                if (unlink(path) < 0)
                        return negative_errno();
                return 0;
        }

        stat(path, &st);
        return file_replace(path, text, st.st_mode & ALLPERMS);
}

static int gate(Arena *arena, const Deferral *deferral, Error *error) {
        const char *path = DNF_AUTOMATIC_FILE;
        Bytes old = { "", 0 };

        /* If it is a link, its target is replaced and the link stays. */
        root_resolve(&(Root){ .arena = arena }, DNF_AUTOMATIC_FILE, &path);

        int r = file_read(arena, path, MEBIBYTE, &old);
        if (r < 0 && r != -ENOENT)
                return fail(error, -EIO, "cannot read %s: %s", path, describe_errno(r));
        if (strlen(old.data) != old.size)
                return fail(error, -EIO, "cannot read %s: it is not text", path);

        const char *text;
        if (deferral->gated.n > 0)
                text = dnf_automatic_with_gate(arena, old.data, dnf_deferred(arena, deferral));
        else
                text = dnf_automatic_without_gate(arena, old.data);
        if (streq(text, old.data))
                return 0;

        r = settings_write(path, text);
        if (r < 0)
                return fail(error, r, "cannot write %s: %s", path, describe_errno(r));
        return 0;
}

static int configure(Arena *arena, HelperRequest *request, Error *error) {
        const Root *root = &(Root){ .arena = arena };
        Labels commands = dnf_automatic_settings(root, "commands");
        Labels base = dnf_automatic_settings(root, "base");

        FOREACH(key, base)
                APPEND(arena, request->settings, arena_printf(arena, "%s=%s", key->key, key->value));

        request->security_only = streq(label_get(commands, "upgrade_type"), "security");
        return 0;
}

const PackageManager dnf_manager = {
        .name = "dnf",
        .list = list,
        .gate = gate,
        .configure = configure,
        .downloads = CACHE_DIRECTORY "/dnf/*/packages",
};
