#include "host/driver/supported-gpus.h"
#include "base/json.h"

#define LIST_MAX (8 * MEBIBYTE)
#define FEATURE_OPEN "kernelopen"
#define FEATURE_PROPRIETARY "gsp_proprietary_supported"

/* Ubuntu names the folder after the branch, and several can be there. */
static bool is_of_another_branch(const char *path, uint64_t branch) {
        const char *name = or_else(startswith(path, "/usr/share/doc/nvidia-driver-"),
                                   startswith(path, "/usr/share/doc/nvidia-kernel-common-"));

        return matches(name, "[1-9][0-9][0-9]*") && version_branch(name) != branch;
}

static const char *find_list(const Probe *p, uint64_t branch) {
        static const char *const patterns[] = {
                "/usr/share/doc/nvidia-driver nvidia-driver-[0-9G]* xorg-x11-drv-nvidia*/supported-gpus.json",
                "/usr/share/doc/nvidia-kernel-common*/supported-gpus.json",
                "/usr/share/doc/NVIDIA_GLX-1.0 nvidia-driver xorg-x11-drv-nvidia*/supported-gpus/supported-gpus.json",
        };
        const Root unrecorded = root_unrecorded(p->root, p->arena);

        FOREACH_ELEMENT(pattern, patterns) {
                Strings paths = root_glob(&unrecorded, *pattern);

                FOREACH(path, paths)
                        if (!is_of_another_branch(*path, branch))
                                return *path;
        }
        return NULL;
}

static bool has_feature(Arena *arena, Json *chip, const char *feature) {
        JsonList features = json_items(arena, chip, "features");

        FOREACH(each, features)
                if (streq(json_string(*each, ""), feature))
                        return true;
        return false;
}

/* A list from before a feature was introduced says nothing by leaving it out. */
static Json *chip_with(Arena *arena, JsonList chips, const char *feature) {
        FOREACH(chip, chips)
                if (has_feature(arena, *chip, feature))
                        return *chip;
        return NULL;
}

/* A device has a row for each board. One that is current wins over one that is legacy. */
static Json *chip_of(JsonList chips, const Gpu *gpu) {
        Json *legacy = NULL;

        FOREACH(chip, chips) {
                if (strtoull(or_else(json_string(*chip, "devid"), ""), NULL, 16) != gpu->device)
                        continue;
                if (!json_string(*chip, "legacybranch"))
                        return *chip;
                legacy = *chip;
        }
        return legacy;
}

static void keep_chip(Json *kept, Json *chip) {
        if (chip)
                json_object_array_add(json_member(kept, "chips"), json_object_get(chip));
}

static void read_list(const Probe *p, const char *path, Json *list) {
        _cleanup_json_ Json *kept = must(json_object_new_object());
        JsonList chips = json_items(p->arena, list, "chips");
        Json *knows_open = chip_with(p->arena, chips, FEATURE_OPEN);
        Json *knows_proprietary = chip_with(p->arena, chips, FEATURE_PROPRIETARY);

        json_set_array(kept, "chips");
        FOREACH(gpu, p->facts->gpus) {
                Json *chip = gpu->device > 0 ? chip_of(chips, gpu) : NULL;

                if (!chip)
                        continue;

                bool open = has_feature(p->arena, chip, FEATURE_OPEN);
                gpu->listed = (Support){
                        /* "470.xx" */
                        .last_branch = version_branch(or_else(json_string(chip, "legacybranch"), "")),
                        .needs_open = knows_proprietary && open && !has_feature(p->arena, chip, FEATURE_PROPRIETARY),
                        .needs_proprietary = knows_open && !open,
                        .source = path,
                };
                keep_chip(kept, chip);
        }

        /* A report gets only the rows that were used. */
        keep_chip(kept, knows_open);
        keep_chip(kept, knows_proprietary);
        if (p->root->sightings)
                root_keep_text(p->root, path, arena_strdup(p->arena, json_format(kept, false)));
}

void supported_gpus_read(const Probe *p, const char *version) {
        _cleanup_json_ Json *list = NULL;
        Bytes text;

        if (!version || p->facts->gpus.n == 0)
                return;

        const char *path = find_list(p, version_branch(version));
        if (!path)
                return;

        int r = root_read(p->root, path, LIST_MAX, &text);
        if (!probe_check(p, r, path, NEED_OPTIONAL))
                return;

        if (json_parse(text, &list, &(Error){}) < 0) {
                probe_check(p, -EBADMSG, path, NEED_OPTIONAL);
                return;
        }

        read_list(p, path, list);
}
