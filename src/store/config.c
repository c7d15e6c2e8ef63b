#include <ctype.h>

#include "base/error.h"
#include "store/config.h"

#define FILE_MAX MEBIBYTE
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

typedef struct Parser {
        Arena *arena;
        Settings *settings;
        const Layer *layer;
        const char *section;
        Error error;
} Parser;

typedef enum Scope { SCOPE_ANYWHERE, SCOPE_POLICY, SCOPE_HOST } Scope;

typedef struct Key {
        const char *section, *name;
        /* Returns what was expected instead, or NULL. */
        const char *(*parse)(Arena *arena, const char *value, void *target);
        size_t offset, size;
        Scope scope;
} Key;

static char *lower_case(Arena *arena, const char *text) {
        char *copy = arena_strdup(arena, text);

        for (char *p = copy; *p; p++)
                *p = (char) tolower((unsigned char) *p);
        return copy;
}

static const char *parse_bool(Arena *arena, const char *value, void *target) {
        value = lower_case(arena, value);
        if (!matches(value, "1 yes y true t on 0 no n false f off"))
                return "yes or no";

        *(bool *) target = matches(value, "1 yes y true t on");
        return NULL;
}

static const char *parse_enabled(Arena *arena, const char *value, void *target) {
        bool enabled;

        if (streq(lower_case(arena, value), "auto"))
                *(Answer *) target = ANSWER_UNKNOWN;
        else if (!parse_bool(arena, value, &enabled))
                *(Answer *) target = answer(enabled);
        else
                return "yes, no or auto";
        return NULL;
}

static const char *parse_mode(Arena *arena, const char *value, void *target) {
        if (!matches(value, "auto report"))
                return "auto or report";

        *(Mode *) target = streq(value, "auto") ? MODE_AUTO : MODE_REPORT;
        return NULL;
}

static const char *parse_span(Arena *arena, const char *value, void *target) {
        return timespan_parse(value, target) < 0 ? "a time span such as 10min, or infinity" : NULL;
}

static const char *parse_count(Arena *arena, const char *value, void *target) {
        uint64_t n;

        if (parse_number(value, &n) < 0 || n == 0 || n > INT32_MAX)
                return "a number from 1 up";

        *(uint64_t *) target = n;
        return NULL;
}

static const char *parse_path(Arena *arena, const char *value, void *target) {
        if (value[0] != '/')
                return "an absolute path";

        *(const char **) target = value;
        return NULL;
}

static const char *parse_node_name(Arena *arena, const char *value, void *target) {
        if (matches(value, "*[!a-z0-9.-]*"))
                return "a Node's name";

        *(const char **) target = value;
        return NULL;
}

static const char *parse_units(Arena *arena, const char *value, void *target) {
        Strings names = text_split(arena, value, WHITESPACE);

        FOREACH(name, names) {
                if (matches(*name, "*[,/\"']* *[![:graph:]]*"))
                        return "unit names, with spaces between them";
                /* As systemctl does. */
                if (!matches(*name, "*.service *.socket *.scope *.timer *.path *.target *.slice *[*]"))
                        *name = arena_printf(arena, "%s.service", *name);
        }
        FOREACH(name, names)
                APPEND(arena, *(Strings *) target, *name);
        return NULL;
}

static const char *parse_selector(Arena *arena, const char *value, void *target) {
        return selector_parse(arena, value, target) < 0 ? "a label selector such as team=ml,tier!=dev" : NULL;
}

#define KEY(section, name, parse, member, scope) \
        { section, name, parse, offsetof(Settings, member), sizeof(((Settings *) NULL)->member), scope }

static const Key keys[] = {
        KEY("Repair", "Mode", parse_mode, mode, SCOPE_ANYWHERE),
        KEY("Repair", "StopUnits", parse_units, stop_units, SCOPE_ANYWHERE),
        KEY("Repair", "ValidateTimeout", parse_span, validate_timeout, SCOPE_ANYWHERE),
        /* The policy cannot say how it is to be found, and a kubeconfig can name a program to run as root. */
        KEY("Kubernetes", "Enabled", parse_enabled, kubernetes, SCOPE_HOST),
        KEY("Kubernetes", "Kubeconfig", parse_path, kubeconfig, SCOPE_HOST),
        KEY("Kubernetes", "NodeName", parse_node_name, node_name, SCOPE_HOST),
        KEY("Kubernetes", "WaitForJobs", parse_span, wait_for_jobs, SCOPE_ANYWHERE),
        KEY("Kubernetes", "WaitForPods", parse_selector, wait_for_pods, SCOPE_ANYWHERE),
        KEY("Kubernetes", "DrainTimeout", parse_span, drain_timeout, SCOPE_ANYWHERE),
        KEY("Kubernetes", "EvictBarePods", parse_bool, evict_bare_pods, SCOPE_ANYWHERE),
        KEY("Kubernetes", "DeleteEmptyDirData", parse_bool, delete_empty_dir_data, SCOPE_ANYWHERE),
        KEY("Fleet", "MaxUnavailable", parse_count, max_unavailable, SCOPE_POLICY),
        KEY("Fleet", "HaltAfterFailures", parse_count, halt_after_failures, SCOPE_POLICY),
};

static size_t edit_distance(Arena *arena, const char *a, const char *b) {
        size_t n = strlen(b), *row = arena_alloc(arena, (n + 1) * sizeof(size_t));

        for (size_t j = 0; j <= n; j++)
                row[j] = j;
        for (; *a; a++) {
                size_t diagonal = row[0]++;

                for (size_t j = 1; j <= n; j++) {
                        size_t substitute =
                                diagonal + (tolower((unsigned char) *a) != tolower((unsigned char) b[j - 1]));

                        diagonal = row[j];
                        row[j] = MIN(substitute, MIN(row[j], row[j - 1]) + 1);
                }
        }
        return row[n];
}

static int unknown_name(Parser *p, const char *name, bool is_section) {
        const char *hint = "";
        size_t best = 4;

        FOREACH_ELEMENT(key, keys) {
                size_t distance = edit_distance(p->arena, name, is_section ? key->section : key->name);

                if (distance < best) {
                        best = distance;
                        hint = is_section ?
                                       arena_printf(p->arena, "; did you mean [%s]", key->section) :
                                       arena_printf(p->arena, "; did you mean %s= in [%s]", key->name, key->section);
                }
        }

        if (is_section)
                return fail(&p->error, -EINVAL, "unknown section [%s]%s", name, hint);
        return fail(&p->error, -EINVAL, "unknown key %s= in [%s]%s", name, p->section, hint);
}

static int assign(Parser *p, const Key *key, const char *value) {
        void *target = (char *) p->settings + key->offset;

        if (key->scope == SCOPE_POLICY && !p->layer->is_policy)
                return fail(&p->error, -EINVAL, "%s= belongs in the cluster's policy", key->name);
        if (key->scope == SCOPE_HOST && p->layer->is_policy)
                return fail(&p->error, -EINVAL, "%s= belongs in the host's own configuration", key->name);
        if (matches(value, "[#;]* *[[:blank:]][#;]*"))
                return fail(&p->error, -EINVAL, "a comment needs a line of its own, not the end of %s=", key->name);

        if (isempty(value)) {
                memcpy(target, (const char *) &SETTINGS_DEFAULT + key->offset, key->size);
                return 0;
        }

        const char *expected = key->parse(p->arena, value, target);
        return expected ? fail(&p->error, -EINVAL, "%s= has to be %s, not \"%s\"", key->name, expected, value) : 0;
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

        FOREACH_ELEMENT(key, keys) {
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

static void parse_layer(Arena *arena, Settings *settings, const Layer *layer) {
        Parser p = { .arena = arena, .settings = settings, .layer = layer };
        Strings parts = {};
        size_t number = 0, first = 0;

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
                        first = number;
                if (!comment && !isempty(line))
                        APPEND(arena, parts, arena_strndup(arena, line, strlen(line) - continued));
                if (parts.n == 0 || (rest && (comment || continued)))
                        continue;

                if (parse_line(&p, text_trim(arena, strings_join(arena, parts, " "))) < 0)
                        complain(&p, first, p.error.message);
                parts = (Strings){};
        }
}

static void read_layer(const Root *root, const char *path, Layers *layers) {
        Layer layer = { .origin = path };

        /* A link to /dev/null masks a drop-in, as elsewhere in systemd. */
        const char *target;
        if (root_readlink(root, path, &target) >= 0 && streq(target, "/dev/null"))
                return;

        int r = root_read(root, path, FILE_MAX, &layer.text);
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

Settings config_merge(Arena *arena, const Policy *policy, Layers layers) {
        const char *text = policy ? label_get(policy->data, "gpu-lockstep.conf") : NULL;
        Settings settings = SETTINGS_DEFAULT;

        if (text)
                parse_layer(arena, &settings,
                            &(Layer){ .origin = "ConfigMap " POLICY_NAMESPACE "/" POLICY_NAME ", gpu-lockstep.conf",
                                      .text = { text, strlen(text) },
                                      .is_policy = true });
        FOREACH(layer, layers)
                parse_layer(arena, &settings, layer);
        return settings;
}
