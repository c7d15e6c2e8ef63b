#pragma once

#include "core/repair/decision.h"

/* Whether the Node has our mark of a repair's cordon, and not that of a fence or a hold. */
bool cordon_is_a_repairs(const Node *node);

/* These need the attempt's Node. */
Progress cordon_ensure(Decision *d);
Progress cordon_lift(Decision *d);

/* After each decision that keeps the state. They leave the cordon alone while an attempt has it. */
void cordon_reconcile_fence(Decision *d);
void cordon_reconcile_hold(Decision *d);
