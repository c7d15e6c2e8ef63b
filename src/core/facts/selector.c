#include "core/facts/selector.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_./"

DEFINE_NAMES(operator_names, "In", "NotIn", "Exists", "DoesNotExist");

typedef struct Comparison {
        const char *token;
        Operator op;
        bool takes_set;
} Comparison;

/* They are tried in this order, so "==" has to come before "=". */
static const Comparison comparisons[] = {
        { .token = "!=", .op = OPERATOR_NOT_IN },
        { .token = "==", .op = OPERATOR_IN },
        { .token = "=", .op = OPERATOR_IN },
        { .token = "notin", .op = OPERATOR_NOT_IN, .takes_set = true },
        { .token = "in", .op = OPERATOR_IN, .takes_set = true },
};

const char *label_get(Labels labels, const char *key) {
        FOREACH(label, labels)
                if (streq(label->key, key))
                        return label->value;
        return NULL;
}

static bool requirement_matches(const Requirement *requirement, Labels labels) {
        const char *value = label_get(labels, requirement->key);
        bool listed = value && strings_contain(requirement->values, value);

        switch (requirement->op) {
        case OPERATOR_IN:
                return listed;
        case OPERATOR_NOT_IN:
                return !listed;
        case OPERATOR_EXISTS:
                return value != NULL;
        default:
                return value == NULL;
        }
}

bool selector_matches(Selector selector, Labels labels) {
        FOREACH(requirement, selector)
                if (!requirement_matches(requirement, labels))
                        return false;
        return true;
}

/* The take*() functions skip white space, and move *text past what they have read. */

static bool take(const char **text, const char *token) {
        *text += strspn(*text, WHITESPACE);

        const char *rest = startswith(*text, token);
        if (!rest)
                return false;

        *text = rest;
        return true;
}

/* "" if there is none. */
static const char *take_name(Arena *arena, const char **text) {
        *text += strspn(*text, WHITESPACE);

        const char *name = arena_strndup(arena, *text, strspn(*text, NAME_CHARACTERS));
        *text += strlen(name);
        return name;
}

/* "(a,b)" */
static int take_set(Arena *arena, const char **text, Strings *values) {
        if (!take(text, "("))
                return -EINVAL;

        do
                APPEND(arena, *values, take_name(arena, text));
        while (take(text, ","));

        if (!take(text, ")"))
                return -EINVAL;
        return 0;
}

/* NULL if no comparison follows. */
static const Comparison *take_comparison(const char **text) {
        FOREACH_ELEMENT(comparison, comparisons)
                if (take(text, comparison->token))
                        return comparison;
        return NULL;
}

static int take_requirement(Arena *arena, const char **text, Requirement *requirement) {
        bool negated = take(text, "!");

        requirement->key = take_name(arena, text);
        if (isempty(requirement->key))
                return -EINVAL;

        if (negated) {
                requirement->op = OPERATOR_DOES_NOT_EXIST;
                return 0;
        }

        const Comparison *comparison = take_comparison(text);
        if (!comparison) {
                requirement->op = OPERATOR_EXISTS;
                return 0;
        }

        requirement->op = comparison->op;
        if (comparison->takes_set)
                return take_set(arena, text, &requirement->values);

        APPEND(arena, requirement->values, take_name(arena, text));
        return 0;
}

int selector_parse(Arena *arena, const char *text, Selector *ret) {
        Selector selector = {};

        do {
                Requirement requirement = {};

                int r = take_requirement(arena, &text, &requirement);
                if (r < 0)
                        return r;
                APPEND(arena, selector, requirement);
        } while (take(&text, ","));

        if (!isempty(text))
                return -EINVAL;

        *ret = selector;
        return 0;
}
