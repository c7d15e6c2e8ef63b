#include <stdio.h>

#include "base/log.h"
#include "ctl/output.h"
#include "ctl/site.h"

/* Those in force: the last, or for a list all since it was last emptied. */
static Assignments in_force(Arena *arena, Assignments all, const Key *key) {
        Assignments kept = {};

        FOREACH(assignment, all) {
                if (assignment->key != key)
                        continue;
                if (key->fallback || isempty(assignment->value) || (kept.n == 1 && isempty(kept.items[0].value)))
                        kept = (Assignments){};
                APPEND(arena, kept, *assignment);
        }

        if (kept.n == 0)
                APPEND(arena, kept, { .key = key });
        return kept;
}

static void show(const Invocation *in, Assignments all) {
        Json *json = must(json_object_new_object()), *settings = json_set_array(json, "settings");
        Strings cells = {};

        ADD_ROW(in->arena, &cells, "SECTION", "SETTING", "SOURCE");
        FOREACH(key, config_keys) {
                Assignments kept = in_force(in->arena, all, key);

                FOREACH(a, kept) {
                        const char *value = or_else(a->value, or_else(key->fallback, ""));
                        const char *source =
                                a->origin ? arena_printf(in->arena, "%s:%zu", a->origin, a->line) : "default";
                        Json *item = json_append(settings);

                        json_set_string(item, "section", key->section);
                        json_set_string(item, "key", key->name);
                        json_set_string(item, "value", value);
                        json_set_string(item, "source", source);
                        ADD_ROW(in->arena, &cells, key->section, arena_printf(in->arena, "%s=%s", key->name, value),
                                source);
                }
        }

        if (in->json)
                print_json(json);
        else {
                print_table(in->arena, cells, 3);
                json_object_put(json);
        }
}

static int check_file(const Invocation *in, const char *path) {
        /* As a path that the user names, it lies outside --root. */
        Layer layer = { .origin = path, .kind = in->policy ? LAYER_POLICY : LAYER_HOST };
        Assignments assignments = {};

        int r = file_read(in->arena, path, CONFIG_FILE_MAX, &layer.text);
        if (r < 0)
                layer.error = describe_errno(r);

        Settings settings = config_trace(in->arena, (Labels){}, (Labels){}, (Layers){ &layer, 1 }, &assignments);
        if (settings.error)
                return log_error(EXIT_USAGE, "%s.", settings.error);

        show(in, assignments);
        return EXIT_SUCCESS;
}

int command_config(const Invocation *in) {
        if (in->arguments.n > 0)
                return check_file(in, in->arguments.items[0]);
        if (in->policy)
                return log_error(EXIT_USAGE, "--policy needs a FILE. See lockstepctl --help.");

        _cleanup_(site_done) Site site = site_read(in);
        const ClusterFacts *c = &site.facts.cluster;
        Assignments assignments = {};

        Settings settings = config_trace(in->arena, c->policy ? c->policy->data : (Labels){},
                                         c->node ? c->node->labels : (Labels){}, site.layers, &assignments);
        if (settings.error)
                return log_error(EXIT_USAGE, "%s.", settings.error);

        show(in, assignments);
        if (site.cluster && !c->policy_source.known && !c->policy_source.forbidden)
                return log_error(EXIT_UNKNOWN, "The cluster's policy may set more, and cannot be read. %s.",
                                 c->policy_source.error);
        return EXIT_SUCCESS;
}
