#include "host/upgrade/pending.h"
#include "base/codec.h"
#include "base/paths.h"
#include "base/process.h"

#define FORMAT 1
#define FILE_MAX (4 * MEBIBYTE)
#define DATABASES                                                                                      \
        "/var/lib/dpkg/status", "/var/lib/dpkg/updates/[0-9]*", "/var/lib/rpm/Packages* rpmdb.sqlite", \
                "/usr/lib/sysimage/rpm/Packages* rpmdb.sqlite"

typedef struct PendingFile {
        uint64_t stamp;
        Pending pending;
} PendingFile;

/* The keys of pending.json are released. */
#define SELF Change
const Schema pending_change_schema = SCHEMA(STRING(name), STRING(from), STRING(to));
#undef SELF

#define SELF PendingFile
static const Schema file_schema =
        SCHEMA(NUMBER(stamp), NUMBER_AS("surveyed", pending.surveyed), NUMBER_AS("since", pending.since),
               STRING_AS("manager", pending.manager), STRING_AS("version", pending.version),
               STRING_AS("revision", pending.revision), BOOL_AS("needs_reboot", pending.needs_reboot),
               BOOL_AS("brings_kernel", pending.brings_kernel), STRING_AS("objection", pending.blocker),
               FIELD_OF("requests", pending.requests, FIELD_STRINGS, Strings, NULL),
               FIELD_OF("changes", pending.changes, FIELD_LIST, Changes, &pending_change_schema),
               STRING_AS("choice", pending.choice), NUMBER_AS("ripe_at", pending.ripe_at),
               BOOL_AS("too_young", pending.too_young), STRING_AS("no_way_back", pending.no_way_back),
               BOOL_AS("needs_person", pending.needs_person), STRING_AS("refusal", pending.refusal),
               FIELD_OF("origins", pending.origins, FIELD_STRINGS, Strings, NULL));
#undef SELF

static const char *pending_path(Arena *arena) {
        return arena_printf(arena, "%s/pending.json", state_directory());
}

uint64_t package_database_stamp(const Root *root) {
        return files_stamp(root, ARGV(DATABASES));
}

uint64_t pending_stamp(const Root *root) {
        return files_stamp(root,
                           ARGV(DATABASES, "/var/lib/apt/lists", "/etc/apt/preferences",
                                "/etc/apt/apt.conf.d preferences.d/*", "/etc/dnf/*.conf *.toml",
                                "/etc/dnf/plugins/versionlock.list", "/etc/yum.repos.d/*", "/var/cache/dnf/*.solv",
                                "/etc/dnf/dnf5-plugins libdnf5.conf.d repos.override.d/*",
                                "/var/cache/libdnf5/*/solv/*.solv", "/etc/zypp/locks", "/etc/zypp/repos.d/*"));
}

void probe_pending(const Probe *p) {
        const Root quiet = root_unrecorded(p->root, p->arena);
        Pending *pending = &p->facts->pending;
        PendingFile file = {};
        Bytes text;

        /* A damaged file still means that the gate is up. It is not current, so the next survey replaces it. */
        int r = root_read(&quiet, pending_path(p->arena), FILE_MAX, &text);
        pending->gated = !errno_is_absent(r) && r != -EACCES;
        if (r < 0)
                return;

        r = codec_parse(p->arena, &file_schema, FORMAT, text, &file, &(Error){});
        if (r < 0)
                return;

        /* The codec leaves a missing name NULL, and the code that uses a change relies on its name. */
        FOREACH(change, file.pending.changes)
                change->name = or_else(change->name, "");

        *pending = file.pending;
        pending->gated = true;
        pending->current = file.stamp == pending_stamp(p->root);
}

int pending_write(const Pending *pending, uint64_t stamp, Error *error) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        const char *path = pending_path(arena);
        PendingFile file = { stamp, *pending };

        int r = file_replace(path, codec_format(arena, &file_schema, FORMAT, &file), 0644);
        if (r < 0)
                return fail(error, r, "cannot write %s: %s", path, describe_errno(r));
        return 0;
}

int pending_remove(Error *error) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        const char *path = pending_path(arena);

        int r = unlink(path);
        if (r < 0 && errno != ENOENT)
                return fail(error, negative_errno(), "cannot remove %s: %m", path);
        return 0;
}
