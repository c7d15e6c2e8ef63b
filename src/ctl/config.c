#include "base/log.h"
#include "ctl/output.h"
#include "ctl/schemas.h"
#include "ctl/site.h"

/* Only a list adds to what came before, and an empty value resets a list. */
static bool replaces(const Assignment *assignment, Assignments earlier) {
        bool is_list = !assignment->key->fallback;
        bool follows_reset = earlier.n == 1 && isempty(earlier.items[0].value);

        return !is_list || isempty(assignment->value) || follows_reset;
}

/* The key's last assignment, or for a list all since its last reset. With none, one that stands for the default. */
static Assignments in_force(Arena *arena, Assignments all, const Key *key) {
        Assignments kept = {};

        FOREACH(assignment, all) {
                if (assignment->key != key)
                        continue;
                if (replaces(assignment, kept))
                        kept = (Assignments){};
                APPEND(arena, kept, *assignment);
        }

        if (kept.n == 0)
                APPEND(arena, kept, { .key = key });
        return kept;
}

static ConfigRow row_of(Arena *arena, const Assignment *assignment) {
        const Key *key = assignment->key;
        ConfigRow row = {
                .section = key->section,
                .key = key->name,
                .value = or_else(assignment->value, or_else(key->fallback, "")),
                .source = "default",
        };

        if (assignment->origin)
                row.source = arena_printf(arena, "%s:%zu", assignment->origin, assignment->line);
        return row;
}

static void print_config(Arena *arena, const ConfigOutput *output) {
        Table table = { .arena = arena };

        ADD_ROW(&table, "SECTION", "SETTING", "SOURCE");
        FOREACH(row, output->settings)
                ADD_ROW(&table, row->section, arena_printf(arena, "%s=%s", row->key, row->value), row->source);
        print_table(&table);
}

static void show(const Invocation *in, Assignments all) {
        ConfigOutput output = {};

        FOREACH(key, config_keys) {
                Assignments kept = in_force(in->arena, all, key);

                FOREACH(assignment, kept)
                        APPEND(in->arena, output.settings, row_of(in->arena, assignment));
        }

        if (in->json)
                print_encoded(&config_output_schema, &output);
        else
                print_config(in->arena, &output);
}

static int check_file(const Invocation *in, const char *path) {
        /* A path that the user names lies outside --root. */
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
        Labels policy = {};
        Labels node_labels = {};
        Assignments assignments = {};

        if (c->policy)
                policy = c->policy->data;
        if (c->node)
                node_labels = c->node->labels;

        Settings settings = config_trace(in->arena, policy, node_labels, site.layers, &assignments);
        if (settings.error)
                return log_error(EXIT_USAGE, "%s.", settings.error);

        show(in, assignments);

        bool policy_answered = c->policy_source.known || c->policy_source.forbidden;
        if (site.cluster && !policy_answered)
                return log_error(EXIT_UNKNOWN, "The cluster's policy may set more, and cannot be read. %s.",
                                 c->policy_source.error);
        return EXIT_SUCCESS;
}
