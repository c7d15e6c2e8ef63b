#include <inttypes.h>

#include "base/json.h"
#include "base/paths.h"
#include "base/process.h"
#include "host/packages/pending.h"

#define FORMAT 1
#define DATABASES \
        "/var/lib/dpkg/status", "/var/lib/rpm/Packages* rpmdb.sqlite", "/usr/lib/sysimage/rpm/Packages* rpmdb.sqlite"

static const char *pending_path(Arena *arena) {
        return arena_printf(arena, "%s/pending.json", state_directory());
}

static uint64_t stamp_of(const Root *root, const char *const *patterns) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        const Root quiet = root_unrecorded(root, arena);
        const char *release = "";
        Strings parts = {};
        struct stat st;

        root_read_line(&quiet, "/proc/sys/kernel/osrelease", &release);
        APPEND(arena, parts, release);

        for (; *patterns; patterns++) {
                Strings paths = root_glob(&quiet, *patterns);

                FOREACH(path, paths)
                        if (root_stat(&quiet, *path, &st) >= 0)
                                APPEND(arena, parts,
                                       arena_printf(arena, "%s %" PRIu64, *path, usec_from_timespec(st.st_mtim)));
        }
        return text_hash(strings_join(arena, parts, "\n")) & INT64_MAX;
}

uint64_t package_database_stamp(const Root *root) {
        return stamp_of(root, ARGV(DATABASES));
}

uint64_t pending_stamp(const Root *root) {
        return stamp_of(root, ARGV(DATABASES, "/var/lib/apt/lists", "/etc/apt/preferences",
                                   "/etc/apt/apt.conf.d preferences.d/*", "/etc/dnf/*.conf *.toml",
                                   "/etc/dnf/plugins/versionlock.list", "/etc/yum.repos.d/*", "/var/cache/dnf/*.solv"));
}

void probe_pending(const Probe *p) {
        const Root quiet = root_unrecorded(p->root, p->arena);
        _cleanup_json_ Json *json = NULL;
        Pending *pending = &p->facts->pending;
        Bytes text;

        int r = root_read(&quiet, pending_path(p->arena), 4 * MEBIBYTE, &text);
        pending->gated = !errno_is_absent(r) && r != -EACCES;

        /* One that is damaged is simply not current, and the next survey replaces it. */
        if (r < 0 || json_parse(text, &json, &(Error){}) < 0 || json_integer(json, "format") != FORMAT)
                return;

        *pending = (Pending){
                .gated = true,
                .current = (uint64_t) json_integer(json, "stamp") == pending_stamp(p->root),
                .surveyed = (usec_t) MAX(json_integer(json, "surveyed"), 0),
                .since = (usec_t) MAX(json_integer(json, "since"), 0),
                .manager = json_strdup(p->arena, json, "manager"),
                .version = json_strdup(p->arena, json, "version"),
                .needs_reboot = json_true(json, "needs_reboot"),
                .brings_kernel = json_true(json, "brings_kernel"),
                .objection = json_strdup(p->arena, json, "objection"),
        };

        JsonList requests = json_items(p->arena, json, "requests"), changes = json_items(p->arena, json, "changes");
        FOREACH(request, requests)
                APPEND(p->arena, pending->requests, or_else(json_strdup(p->arena, *request, ""), ""));
        FOREACH(change, changes)
                APPEND(p->arena, pending->changes,
                       { or_else(json_strdup(p->arena, *change, "name"), ""), json_strdup(p->arena, *change, "from"),
                         json_strdup(p->arena, *change, "to") });
}

int pending_write(const Pending *pending, uint64_t stamp, Error *error) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        _cleanup_json_ Json *json = must(json_object_new_object());

        json_set_number(json, "format", FORMAT);
        json_set_number(json, "stamp", stamp);
        json_set_number(json, "surveyed", pending->surveyed);
        json_set_number(json, "since", pending->since);
        json_set_string(json, "manager", pending->manager);
        json_set_string(json, "version", pending->version);
        json_set_bool(json, "needs_reboot", pending->needs_reboot);
        json_set_bool(json, "brings_kernel", pending->brings_kernel);
        json_set_string(json, "objection", pending->objection);
        json_set_strings(json, "requests", pending->requests);

        Json *changes = json_set_array(json, "changes");
        FOREACH(change, pending->changes) {
                Json *item = json_append(changes);

                json_set_string(item, "name", change->name);
                json_set_string(item, "from", change->from);
                json_set_string(item, "to", change->to);
        }

        int r = file_replace(pending_path(arena), json_format(json, true), 0644);
        return r < 0 ? fail(error, r, "cannot write %s: %s", pending_path(arena), describe_errno(r)) : 0;
}

int pending_remove(Error *error) {
        _cleanup_(arena_freep) Arena *arena = arena_new();

        return unlink(pending_path(arena)) < 0 && errno != ENOENT ?
                       fail(error, negative_errno(), "cannot remove %s: %m", pending_path(arena)) :
                       0;
}
