#pragma once

/* The attempt's Node, and the edits to it that a decision gathers into one write. */

#include "core/repair/decision.h"

/* NULL if it is not known now, was deleted or has registered again, or if the attempt has none. */
const Node *attempt_node(const Facts *f, const Attempt *attempt);
Progress await_node(Decision *d);

/* A value of NULL removes it. Nothing is written if the Node has that value already. */
void edit_label(Decision *d, const char *key, const char *value);
void edit_annotation(Decision *d, const char *key, const char *value);
Progress wait_for_edits(Decision *d, const char *what);
