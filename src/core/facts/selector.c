#include "core/facts/selector.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_./"

DEFINE_NAMES(operator_names, "In", "NotIn", "Exists", "DoesNotExist");

const char *label_get(Labels labels, const char *key) {
        FOREACH(label, labels)
                if (streq(label->key, key))
                        return label->value;
        return NULL;
}

bool selector_matches(Selector selector, Labels labels) {
        FOREACH(r, selector) {
                const char *value = label_get(labels, r->key);
                bool by_value = r->op == OPERATOR_IN || r->op == OPERATOR_NOT_IN;
                bool found = value && (!by_value || strings_contain(r->values, value));

                if (found != (r->op == OPERATOR_IN || r->op == OPERATOR_EXISTS))
                        return false;
        }
        return true;
}

static bool take(const char **text, const char *token) {
        *text += strspn(*text, WHITESPACE);

        const char *rest = startswith(*text, token);
        if (rest)
                *text = rest;
        return rest;
}

static const char *take_name(Arena *arena, const char **text) {
        *text += strspn(*text, WHITESPACE);

        const char *name = arena_strndup(arena, *text, strspn(*text, NAME_CHARACTERS));
        *text += strlen(name);
        return name;
}

static bool take_requirement(Arena *arena, const char **text, Requirement *r) {
        bool negated = take(text, "!");

        r->key = take_name(arena, text);
        r->op = negated ? OPERATOR_DOES_NOT_EXIST : OPERATOR_EXISTS;
        if (isempty(r->key) || negated)
                return !isempty(r->key);

        negated = take(text, "!=");
        if (negated || take(text, "==") || take(text, "=")) {
                r->op = negated ? OPERATOR_NOT_IN : OPERATOR_IN;
                APPEND(arena, r->values, take_name(arena, text));
                return true;
        }

        negated = take(text, "notin");
        if (!negated && !take(text, "in"))
                return true;

        r->op = negated ? OPERATOR_NOT_IN : OPERATOR_IN;
        if (!take(text, "("))
                return false;
        do
                APPEND(arena, r->values, take_name(arena, text));
        while (take(text, ","));
        return take(text, ")");
}

int selector_parse(Arena *arena, const char *text, Selector *ret) {
        Selector selector = {};

        do {
                Requirement requirement = {};

                if (!take_requirement(arena, &text, &requirement))
                        return -EINVAL;
                APPEND(arena, selector, requirement);
        } while (take(&text, ","));

        if (*text)
                return -EINVAL;

        *ret = selector;
        return 0;
}
