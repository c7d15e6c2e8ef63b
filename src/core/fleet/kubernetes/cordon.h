#pragma once

/* An attempt's cordon, and its undoing. */

#include "core/repair/decision.h"

/* Whether the Node has our mark of a repair's cordon, and not that of a fence or a hold. */
bool cordon_is_a_repairs(const Node *node);

/* These need the attempt's Node. */
Progress cordon_ensure(Decision *d);
Progress cordon_lift(Decision *d);
