#include "store/config.h"
#include "base/error.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

typedef struct Parser {
        Arena *arena;
        Settings *settings;
        Assignments *assignments;
        const Layer *layer;
        const char *section;
        size_t line; /* on which the current one began */
        Error error;
} Parser;

static int unknown_name(Parser *p, const char *name, bool is_section) {
        const char *hint = "";
        Strings names = {};

        FOREACH(key, config_keys)
                APPEND(p->arena, names, is_section ? key->section : key->name);

        const char *nearest = text_nearest(p->arena, name, names);
        if (is_section)
                return fail(&p->error, -EINVAL, "unknown section [%s]%s", name,
                            nearest ? arena_printf(p->arena, "; did you mean [%s]", nearest) : "");

        FOREACH(key, config_keys)
                if (streq(key->name, nearest))
                        hint = arena_printf(p->arena, "; did you mean %s= in [%s]", key->name, key->section);
        return fail(&p->error, -EINVAL, "unknown key %s= in [%s]%s", name, p->section, hint);
}

static int assign(Parser *p, const Key *key, const char *value) {
        void *target = (char *) p->settings + key->offset;
        LayerKind kind = p->layer->kind;

        if (key->scope >= SCOPE_POLICY && kind == LAYER_HOST)
                return fail(&p->error, -EINVAL, "%s= belongs in the cluster's policy", key->name);
        if (key->scope == SCOPE_ALL_POOLS && kind == LAYER_POOL)
                return fail(&p->error, -EINVAL, "%s= belongs in the policy's gpu-lockstep.conf, not in one pool's",
                            key->name);
        if (key->scope == SCOPE_HOST && kind != LAYER_HOST)
                return fail(&p->error, -EINVAL, "%s= belongs in the host's own configuration", key->name);
        if (matches(value, "[#;]* *[[:blank:]][#;]*"))
                return fail(&p->error, -EINVAL, "a comment needs a line of its own, not the end of %s=", key->name);

        const char *expected = isempty(value) ? NULL : key->parse(p->arena, value, target);
        if (expected)
                return fail(&p->error, -EINVAL, "%s= has to be %s, not \"%s\"", key->name, expected, value);
        if (isempty(value))
                memcpy(target, (const char *) &SETTINGS_DEFAULT + key->offset, key->size);

        if (target == &p->settings->upgrades)
                p->settings->upgrades_set_by_host = kind == LAYER_HOST;

        if (p->assignments)
                APPEND(p->arena, *p->assignments, { key, value, p->layer->origin, p->line });
        return 0;
}

static int parse_line(Parser *p, const char *line) {
        if (line[0] == '[' && endswith(line, "]")) {
                p->section = arena_strndup(p->arena, line + 1, strlen(line) - 2);
                return 0;
        }

        const char *equals = strchr(line, '=');
        if (!equals)
                return fail(&p->error, -EINVAL, "expected Key=value or [Section], not \"%s\"", line);

        bool optional = line[0] == '-', known_section = false;
        const char *name =
                text_trim(p->arena, arena_strndup(p->arena, line + optional, (size_t) (equals - line) - optional));
        if (!p->section)
                return fail(&p->error, -EINVAL, "%s= stands before any [Section]", name);

        FOREACH(key, config_keys) {
                known_section |= streq(key->section, p->section);
                if (streq(key->section, p->section) && streq(key->name, name))
                        return assign(p, key, text_trim(p->arena, equals + 1));
        }
        return optional ? 0 : unknown_name(p, known_section ? name : p->section, !known_section);
}

static void complain(const Parser *p, size_t line_number, const char *message) {
        if (!p->settings->error)
                p->settings->error =
                        line_number > 0 ? arena_printf(p->arena, "%s:%zu: %s", p->layer->origin, line_number, message) :
                                          arena_printf(p->arena, "%s: %s", p->layer->origin, message);
}

/* A lone CR ends a line too. Otherwise such a file would be one long comment, and be ignored in silence. */
static char *next_line(char **rest) {
        bool two_bytes = startswith(*rest + strcspn(*rest, "\r\n"), "\r\n");
        char *line = strsep(rest, "\r\n");

        if (*rest && two_bytes)
                (*rest)++;
        return line;
}

static void parse_layer(Arena *arena, Settings *settings, Assignments *assignments, const Layer *layer) {
        Parser p = { .arena = arena, .settings = settings, .assignments = assignments, .layer = layer };
        Strings parts = {};
        size_t number = 0;

        if (layer->error || strlen(layer->text.data) != layer->text.size) {
                complain(&p, !layer->error, or_else(layer->error, "it is not UTF-8 text"));
                return;
        }

        const char *after_mark = startswith(layer->text.data, BYTE_ORDER_MARK);
        char *rest = arena_strdup(arena, after_mark ? after_mark : layer->text.data);
        while (rest) {
                char *line = text_trim(arena, next_line(&rest));
                bool comment = line[0] == '#' || line[0] == ';', continued = endswith(line, "\\");

                number++;
                if (parts.n == 0)
                        p.line = number;
                if (!comment && !isempty(line))
                        APPEND(arena, parts, arena_strndup(arena, line, strlen(line) - continued));
                if (parts.n == 0 || (rest && (comment || continued)))
                        continue;

                if (parse_line(&p, text_trim(arena, strings_join(arena, parts, " "))) < 0)
                        complain(&p, p.line, p.error.message);
                parts = (Strings){};
        }
}

static void read_layer(const Root *root, const char *path, Layers *layers) {
        /* A link to /dev/null masks a drop-in, as elsewhere in systemd. */
        const char *target;
        if (root_readlink(root, path, &target) >= 0 && streq(target, "/dev/null"))
                return;

        Layer layer = { .origin = path };
        int r = root_read(root, path, CONFIG_FILE_MAX, &layer.text);
        if (r < 0)
                layer.error = describe_errno(r);
        if (r != -ENOENT)
                APPEND(root->arena, *layers, layer);
}

Layers config_read(const Root *root, const char *directory) {
        const char *drop_ins = arena_printf(root->arena, "%s/gpu-lockstep.conf.d", directory);
        Layers layers = {};
        Strings names = {};

        read_layer(root, arena_printf(root->arena, "%s/gpu-lockstep.conf", directory), &layers);

        int r = root_list(root, drop_ins, "*.conf", &names);
        if (r < 0 && r != -ENOENT)
                APPEND(root->arena, layers, { .origin = drop_ins, .error = describe_errno(r) });
        FOREACH(name, names)
                read_layer(root, arena_printf(root->arena, "%s/%s", drop_ins, *name), &layers);
        return layers;
}

static void parse_policy(Arena *arena, Settings *settings, Assignments *assignments, Labels policy, const char *key,
                         LayerKind kind) {
        const char *text = label_get(policy, key);

        if (text)
                parse_layer(arena, settings, assignments,
                            &(Layer){ .origin = arena_printf(arena,
                                                             "ConfigMap " POLICY_NAMESPACE "/" POLICY_NAME ", %s", key),
                                      .text = { text, strlen(text) },
                                      .kind = kind });
}

Settings config_trace(Arena *arena, Labels policy, Labels node_labels, Layers layers, Assignments *assignments) {
        Settings settings = SETTINGS_DEFAULT;

        parse_policy(arena, &settings, assignments, policy, POLICY_NAME ".conf", LAYER_POLICY);
        if (settings.pool_label)
                settings.pool = arena_strdup(arena, or_else(label_get(node_labels, settings.pool_label), DEFAULT_POOL));
        if (!streq(settings.pool, POLICY_NAME))
                parse_policy(arena, &settings, assignments, policy, arena_printf(arena, "%s.conf", settings.pool),
                             LAYER_POOL);

        FOREACH(layer, layers)
                parse_layer(arena, &settings, assignments, layer);
        return settings;
}

Settings config_merge(Arena *arena, const ClusterFacts *cluster, Layers layers) {
        return config_trace(arena, cluster && cluster->policy ? cluster->policy->data : (Labels){},
                            cluster && cluster->node ? cluster->node->labels : (Labels){}, layers, NULL);
}
