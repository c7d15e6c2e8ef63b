#include <inttypes.h>

#include "base/process.h"
#include "base/yaml.h"
#include "host/driver/cdi.h"
#include "host/driver/devices.h"

#define SPEC_MAX (8 * MEBIBYTE)
#define RUNTIME_SPECS "/var/run/cdi"
#define GENERATE_TIMEOUT (3 * USEC_PER_MINUTE)
/* What nvidia-ctk writes. Other kinds are a device plugin's or the GPU Operator's. */
#define OUR_KIND "nvidia.com/gpu"

/* Each of these returns what is wrong, or NULL. */
static const char *check_mount(const Probe *p, Json *mount) {
        const char *path = json_string(mount, "hostPath"), *libraries = driver_library_version(p->facts);
        struct stat st;

        /* Sockets come and go with their services, and a spec made without one would lack it for good. */
        if (!path || matches(path, "/run/* /var/run/* /tmp/*"))
                return NULL;
        if (errno_is_absent(root_stat(p->root, path, &st)))
                return arena_printf(p->arena, "names %s, which is gone", path);

        const char *version = library_name_version(path_basename(path));
        if (version && libraries && !streq(version, libraries) &&
            matches(path_basename(path), "libcuda.so.* libnvidia-ml.so.*") && !matches(path, "*/compat/*"))
                return arena_printf(p->arena, "names %s, which is not of driver %s", path, libraries);
        return NULL;
}

static const char *check_node(const Probe *p, Json *node) {
        const char *path = or_else(json_string(node, "hostPath"), json_string(node, "path"));
        uint64_t major;

        if (!path || parse_number(json_string(node, "major"), &major) < 0 || major == 0)
                return NULL;

        unsigned wanted = device_major(p->root, path);
        if (wanted == 0 || wanted == major)
                return NULL;
        return arena_printf(p->arena, "gives %s the major number %" PRIu64 ", which is now %u", path, major, wanted);
}

/* The first fault is copied to `kept`, which is all of the spec that a report gets: the rest may hold secrets. */
static const char *check_edits(const Probe *p, Json *holder, Json *kept) {
        static const struct {
                const char *list;
                const char *(*check)(const Probe *p, Json *item);
        } parts[] = { { "mounts", check_mount }, { "deviceNodes", check_node } };

        FOREACH_ELEMENT(part, parts) {
                JsonList items = json_items(p->arena, json_at(holder, "containerEdits"), part->list);

                FOREACH(item, items) {
                        const char *fault = part->check(p, *item);
                        if (!fault)
                                continue;

                        Json *list = must(json_object_new_array()), *copy = must(json_object_new_object());
                        json_set_string(copy, "hostPath",
                                        or_else(json_string(*item, "hostPath"), json_string(*item, "path")));
                        json_set_string(copy, "major", json_string(*item, "major"));
                        json_object_array_add(list, copy);
                        json_set(json_make(kept, "containerEdits"), part->list, list);
                        return fault;
                }
        }
        return NULL;
}

static void check_spec(const Probe *p, const char *path) {
        _cleanup_json_ Json *spec = NULL, *kept = must(json_object_new_object());
        bool named_so = strstr(path_basename(path), "nvidia");
        Bytes text = {};
        Error error;

        /* Another vendor's spec is no business of ours, however broken. */
        if (!(named_so ? probe_check_linked : probe_check)(p, root_read(p->root, path, SPEC_MAX, &text), path,
                                                           NEED_IF_PERMITTED) ||
            (!named_so && !strstr(text.data, "nvidia.com/")) || text.size == 0)
                return;
        if (yaml_parse(text, &spec, &error) < 0) {
                probe_unreadable(p, path, arena_printf(p->arena, "Line %s", error.message), true);
                return;
        }

        const char *kind = json_string(spec, "kind");
        if (!matches(kind, "*nvidia.com/*"))
                return;

        const char *fault = check_edits(p, spec, kept);
        JsonList devices = json_items(p->arena, spec, "devices");
        FOREACH(device, devices)
                if (!fault)
                        fault = check_edits(p, *device, kept);
        if (fault)
                APPEND(p->arena, p->facts->cdi_specs, { path, fault, .foreign = !streq(kind, OUR_KIND) });

        json_set_string(kept, "kind", kind);
        root_keep_text(p->root, path, arena_strdup(p->arena, json_format(kept, true)));
}

void probe_cdi(const Probe *p) {
        static const char *const folders[] = { "/etc/cdi", RUNTIME_SPECS };

        FOREACH_ELEMENT(folder, folders) {
                Strings names = probe_list(p, *folder, "*.yaml *.json", NEED_IF_PERMITTED);

                FOREACH(name, names)
                        check_spec(p, arena_printf(p->arena, "%s/%s", *folder, *name));
        }

        p->facts->has_cdi_generator =
                root_exists(p->root, "/usr/bin/nvidia-ctk") || root_exists(p->root, "/usr/local/bin/nvidia-ctk");
}

int cdi_back_up(const char *path, const char *text, const char *backup_folder, Error *error) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        const char *subfolder = startswith(path, RUNTIME_SPECS "/") ? "/run" : "";
        const char *first = arena_printf(arena, "%s%s/%s", backup_folder, subfolder, path_basename(path));
        const char *backup = first;

        /* No copy is overwritten: the first may be the only one with a person's edits. */
        for (unsigned n = 1; access(backup, F_OK) == 0; n++) {
                Bytes kept;

                if (file_read(arena, backup, SPEC_MAX, &kept) >= 0 && streq(kept.data, text))
                        return 0;
                backup = arena_printf(arena, "%s.%u", first, n);
        }

        int r = mkdir_parents(backup);
        if (r < 0)
                return fail(error, r, "cannot make the folder of %s: %s", backup, describe_errno(r));

        r = file_replace(backup, text, 0600);
        if (r < 0)
                return fail(error, r, "cannot copy %s to %s: %s", path, backup, describe_errno(r));
        return 0;
}

int cdi_regenerate(const char *path, const char *backup_folder, Error *error) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        Bytes old;

        int r = file_read(arena, path, SPEC_MAX, &old);
        if (r < 0)
                return fail(error, r, "cannot read %s: %s", path, describe_errno(r));

        /* It may have been generated with options, or edited. */
        r = cdi_back_up(path, old.data, backup_folder, error);
        if (r < 0)
                return r;

        /* The toolkit's own unit knows the administrator's options for the one spec that it writes. */
        if (streq(path, RUNTIME_SPECS "/nvidia.yaml") &&
            program_run(ARGV("systemctl", "restart", "nvidia-cdi-refresh.service"), GENERATE_TIMEOUT, error) >= 0) {
                Bytes now;

                if (file_read(arena, path, SPEC_MAX, &now) >= 0 && !streq(now.data, old.data))
                        return 0;
        }

        return program_run(ARGV("nvidia-ctk", "cdi", "generate", arena_printf(arena, "--output=%s", path)),
                           GENERATE_TIMEOUT, error);
}
