#pragma once

/* Stopping the GPU Operator's operands by their labels, and bringing them back. These need the attempt's Node. */

#include "core/repair/decision.h"

Progress operands_pause(Decision *d);
Progress operands_restore(Decision *d);
/* Lists as ours to undo every operand that is paused now. */
void operands_recover(Decision *d);
