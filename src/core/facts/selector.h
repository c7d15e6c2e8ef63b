#pragma once

#include "base/text.h"

typedef struct Label {
        const char *key, *value;
} Label;

typedef LIST(Label) Labels;

const char *label_get(Labels labels, const char *key);

typedef enum Operator { OPERATOR_IN, OPERATOR_NOT_IN, OPERATOR_EXISTS, OPERATOR_DOES_NOT_EXIST } Operator;

/* As the API spells them. */
extern const Names operator_names;

typedef struct Requirement {
        const char *key;
        Operator op;
        Strings values;
} Requirement;

/* With no requirements it matches everything. */
typedef LIST(Requirement) Selector;

bool selector_matches(Selector selector, Labels labels);
/* kubectl's syntax: "team=ml,tier notin (dev,test),!spot". */
int selector_parse(Arena *arena, const char *text, Selector *ret);
